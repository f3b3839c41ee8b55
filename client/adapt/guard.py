"""Reasons to reject an adaptation. Passing them does not show that it helped."""

from collections.abc import Sequence

import torch
from torch import Tensor

from locum.common.method.head import Head
from locum.common.method.questions import members_of
from locum.common.method.shift import Shift
from locum.common.model.bundle import Bundle
from locum.common.model.shared import SharedModel

MIN_SPREAD = 0.2
# Another camera moves images far, but they still vary in the source's ways. This bounds their
# distance over the cube of their likeness. docs/rejection.md says how it was chosen.
_MOST_STRANGENESS = 14
_DRAWS = 1000
_KEPT = 0.5  # the share of each class's draws, of those that the earlier head recognised
# One class may take nearly all the images only where it was expected to take most.
_NEARLY_ALL, _MOST = 0.98, 0.6


def check_images(shift: Shift) -> str | None:
    """Why these images seem to be nothing to adapt to, if so."""
    if not shift.spread >= MIN_SPREAD:
        return (
            f"the images are nearly all alike, and vary {shift.spread:.0%} as much as the "
            "source's. Look for blank images, or for copies of one"
        )
    if shift.distance > _MOST_STRANGENESS * shift.likeness**3:
        return (
            "the images seem to be of another kind than those that the model was trained on. "
            "Check the folder. If it is right, label a few images of each class, and adapt "
            "again with those labels"
        )
    return None


@torch.no_grad()
def check_head(model: SharedModel, head: Head) -> str | None:
    """Why a head that SAP trained may not replace the model's, if so."""
    classes, guides = model.manifest.source_classes, len(model.guides.means)
    labels = torch.arange(max(_DRAWS, 20 * guides)) % guides
    draws = model.guides.draw(labels)
    if not (logits := head(draws).class_logits).isfinite().all():
        return "the training diverged. Lower sap.head_rate"
    both = (model.questions.rivals(s, labels) for s in (model.head(draws).class_logits, logits))
    before, after = (
        labels.bincount((scores.argmax(dim=1) == labels).float()) / labels.bincount()
        for scores in both
    )
    is_lost = ((before > _KEPT) & (after < _KEPT * before)).view(len(classes), -1)
    if lost := [name for name, gone in zip(classes, is_lost, strict=True) if gone.any()]:
        return f"the model would no longer recognise {', '.join(lost)}. Lower sap.head_rate"
    return None


def check_model(
    before: Bundle, after: Bundle, features: Tensor, expected: Sequence[float] | None
) -> str | None:
    """Why the site's finished model may not be used. `expected` is the case mix, if it gave one."""
    if not after.probabilities(features).isfinite().all():
        return "its probabilities are not numbers. Look for damaged images"
    new, old = predicted_shares(after, features), predicted_shares(before, features)
    name = max(new, key=new.__getitem__)
    foreseen = max(old.get(name, 0), expected[after.classes.index(name)] if expected else 0)
    if new[name] >= _NEARLY_ALL and foreseen < _MOST:
        return (
            f"it would call {new[name]:.0%} of the images '{name}', against "
            f"{old.get(name, 0):.0%} before. Check the labels and the case mix. If the site does "
            "see almost nothing else, say so in the case mix"
        )
    return None


def predicted_shares(model: Bundle, features: Tensor) -> dict[str, float]:
    guides = model.questions.guides_each * len(model.classes)
    counts = model.questions.of_classes(members_of(model.predictions(features), guides).sum(dim=0))
    return dict(zip(model.classes, (counts / len(features)).tolist(), strict=True))
