"""The answer with which the Models page opens: should this model replace the one in use?"""

from typing import Literal, NamedTuple

from locum.client.store.models import ModelIndex
from locum.common.scoring.comparison import Comparison, Role
from locum.common.scoring.gain import NEGLIGIBLE


class Advice(NamedTuple):
    question: str
    answer: str
    reason: str
    tone: Literal["good", "warn", "bad", ""]


def advise(index: ModelIndex, number: int, comparison: Comparison | None) -> Advice:
    """Its reason is about that one comparison. Green needs evidence against the model in use."""
    version, in_use = index.version(number), index.in_use
    if number == in_use:
        question, doubt = f"Model {number} is in use", version.warning
        if doubt:
            return Advice(question, "Reconsider it.", f"It is in use, although {doubt}.", "bad")
        if index.newest == number:
            return Advice(question, "There is nothing to replace it with.", "It is the latest.", "")
        return Advice(question, f"Model {index.newest} is newer.", "", "")

    role: Role = "in_use" if in_use else "source"
    question = f"Should model {number} go into use?"
    if in_use:
        question = f"Should model {number} replace model {in_use}, which is in use?"
    is_current = not in_use or version.against == in_use
    gain = comparison.gains.get(role) if comparison and is_current else None
    reason = gain.sentence(comparison.titles[role]) if comparison and gain else ""
    if version.warning:
        is_the_cause = gain and (gain.verdict == "worse" or gain.worse_classes)
        return Advice(question, f"No: {version.warning}.", reason if is_the_cause else "", "bad")
    if not is_current:
        reason = f"It has not been compared with model {in_use}. Choose “Compare again”."
        return Advice(question, "Not known yet.", reason, "warn")
    if gain and gain.verdict == "better":
        if gain.worse_classes:
            lost = ", ".join(gain.worse_classes)
            return Advice(question, f"Only if you accept a loss in {lost}.", reason, "warn")
        return Advice(question, "Yes.", reason, "good")
    if gain and gain.is_no_worse and not gain.worse_classes:
        return Advice(question, f"It may: it loses under {NEGLIGIBLE} points, if any.", reason, "")
    reason = reason or "No labelled patient has judged it."
    if in_use and version.agrees:
        same = "the two give the same answer for nearly all the site's images"
        return Advice(question, f"It would change little: {same}.", reason, "")
    return Advice(question, "Not known yet.", reason, "warn")
