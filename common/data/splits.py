"""Splits that keep each patient or lesion on one side."""

import hashlib
import re
from collections.abc import Mapping
from typing import Literal

from locum.common.data.text import fold

Split = Literal["train", "val", "test"]
# A source model names the rule that split its data, so that it is never scored on what trained it.
# Only `common/migrations` knows the last two.
SplitRule = Literal["by patient", "hashed", "dealt"]

SPLITS: tuple[Split, ...] = ("train", "val", "test")
DEFAULT_SHARES: Mapping[Split, float] = {"train": 0.6, "val": 0.2, "test": 0.2}
VAL_FROM_TRAIN: Mapping[Split, float] = {"train": 0.8, "val": 0.2}
_SPELLINGS: Mapping[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLER = re.compile(r"[ _-]?(set|data|dataset|split|images|imgs)$")


def parse_split(name: str) -> Split | None:
    """'train', 'Validation', 'test_set' or 'TrainingData'."""
    return _SPELLINGS.get(_FILLER.sub("", fold(name)))


def mentioned_splits(name: str) -> set[Split]:
    """The splits that are a word of a longer name, such as 'ISIC_2019_Training_Input'."""
    return {_SPELLINGS[word] for word in re.findall("[a-z]+", fold(name)) if word in _SPELLINGS}


def draw_split(name: str, shares: Mapping[Split, float] = DEFAULT_SHARES) -> Split:
    """A group's split, from its name alone, so that no group moves when the data grows."""
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).digest()
    position = int.from_bytes(digest[:6]) / 2**48
    if position < shares["val"]:
        return "val"
    return "test" if position < shares["val"] + shares.get("test", 0) else "train"
