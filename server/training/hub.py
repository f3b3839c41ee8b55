"""A published network's files, in a folder or in a repository on Hugging Face."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from locum.common.data.text import read_text
from locum.common.errors import InputError, LocumError
from locum.common.method.settings import DINOV2

log = logging.getLogger(__name__)

# The library reads its environment variable only once, and may have been imported before Locum.
constants.HF_HUB_DISABLE_TELEMETRY = True

# The commits of the weights that Locum's own backbones were measured with.
_REVISIONS = {
    DINOV2: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


@dataclass(frozen=True)
class Origin:
    place: Path | str  # a folder, or a repository's name

    def file(self, *names: str) -> Path:
        """The first of these that it has. A file is downloaded once."""
        if isinstance(self.place, Path):
            found = next((self.place / n for n in names if (self.place / n).is_file()), None)
        else:
            found = _cached(self.place, names) or _downloaded(self.place, names)
        if not found:
            raise InputError(
                f"{self.place} has no {names[0]}, so it is no image network as timm or "
                "transformers save one."
            )
        return found

    def settings(self, name: str) -> dict[str, Any]:
        """The table in one of its JSON files."""
        path = self.file(name)
        try:
            return {**json.loads(read_text(path))}
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is not a table in JSON: {error}.") from error

    def weights(self) -> list[Path]:
        """One file, or the shards of a large network."""
        is_pinned = self.place in _REVISIONS
        path = self.file(*_WEIGHTS[: 1 if is_pinned else None])
        if path.suffix != ".json":
            return [path]
        shards = self.settings(path.name).get("weight_map", {}).values()
        return [self.file(Path(name).name) for name in sorted(set(shards))]


def _cached(repository: str, names: tuple[str, ...]) -> Path | None:
    """With `local_files_only`, a download would still ask the hub something."""
    revision = _REVISIONS.get(repository)
    found = (try_to_load_from_cache(repository, name, revision=revision) for name in names)
    return next((Path(path) for path in found if isinstance(path, str)), None)


def _downloaded(repository: str, names: tuple[str, ...]) -> Path | None:
    log.info("Downloading %s of %s from huggingface.co", names[0], repository)
    for name in names:
        try:
            return Path(hf_hub_download(repository, name, revision=_REVISIONS.get(repository)))
        except Exception as error:
            if isinstance(error, LocalEntryNotFoundError) or not isinstance(
                error, EntryNotFoundError
            ):
                raise LocumError(
                    f"Cannot download {repository} ({type(error).__name__}). Check its name, and "
                    "for a gated model set HF_TOKEN. Or fetch its files from huggingface.co on "
                    "another machine, and give their folder as --backbone or model.backbone."
                ) from error
    return None
