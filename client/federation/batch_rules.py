"""Which of a site's labelled images may enter the pool next. Every floor counts patients."""

from collections.abc import Collection, Set

import torch
from torch import Tensor

from locum.client.data.features import LabelledFeatures
from locum.client.federation.policy import Policy
from locum.common.data.marks import names_in
from locum.common.method.questions import members_of
from locum.common.model.labelling import label_tensor, patient_numbers

# Even in a secure sum, a class may come from one site alone. It must not be one patient's.
MIN_PATIENTS = 3


def choose(
    labelled: LabelledFeatures,
    classes: Collection[str],
    taken: Set[str],
    policy: Policy,
    is_hidden: bool,
) -> LabelledFeatures:
    """The others wait for a later round, unless their patient is in this one.

    `taken` holds the patients and the images' digests that may not enter. `is_hidden` says that
    the values go into a secure sum with hospitals whose keys the site has pinned.
    """
    free, floor = _free(labelled, taken, policy), _floor(policy, is_hidden)
    patients = free.table.patients()
    common = {name for name in classes if patients[name] >= floor}
    rows = (n for n, row in enumerate(free.table) if common.intersection(names_in(row.label)))
    return _if_enough(free.at(rows), policy)


def choose_marks(
    labelled: LabelledFeatures,
    findings: Collection[str],
    taken: Set[str],
    policy: Policy,
    is_hidden: bool,
) -> LabelledFeatures:
    """The same for findings, of which the images keep only the marks that may enter.

    An image is in several sums, and two sums may differ by one patient. So the floor holds for
    every combination of them. The findings enter while it does, the commonest first.
    """
    free, floor = _free(labelled, taken, policy), _floor(policy, is_hidden)
    counts = free.table.counts()
    names = sorted(findings, key=lambda name: (-counts[name], name))
    marks, patients = label_tensor(free.table, names, findings=True), patient_numbers(free.table)
    kept = list[int]()
    for place in range(len(names)):
        if policy.budget or largest_share(marks[:, [*kept, place]], patients) <= 1 / floor + 1e-9:
            kept.append(place)
    table = free.table.marking([names[place] for place in kept])
    marked = LabelledFeatures(free.values, table).at(n for n, row in enumerate(table) if row.label)
    return _if_enough(marked, policy)


def largest_share(marks: Tensor, patients: Tensor) -> float:
    """A bound on the share that one patient can have in any weighted sum of the guides' sums.

    It is the leverage of the patient's marks, and 1 / n among n patients with one mark.
    """
    if not len(marks):
        return 0
    rows = torch.column_stack([patients, marks]).unique(dim=0)
    members = members_of(rows[:, 1:], 2 * marks.shape[1]).double()
    leverages = (members * torch.linalg.pinv(members, rtol=1e-9).T).sum(dim=1)
    return float(rows[:, 0].bincount(leverages).max())


def _free(labelled: LabelledFeatures, taken: Set[str], policy: Policy) -> LabelledFeatures:
    barred = {row.group for row in labelled.table if row.group in taken or row.digest in taken}
    # One patient may have many lesions, so a lesion's ID cannot bound what they add.
    return labelled.at(
        place
        for place, row in enumerate(labelled.table)
        if row.group not in barred and (row.patient or not policy.budget)
    )


def _floor(policy: Policy, is_hidden: bool) -> int:
    """Under a budget a floor would let one patient move a whole class in or out."""
    return 1 if policy.budget else MIN_PATIENTS if is_hidden else policy.min_guide_images


def _if_enough(chosen: LabelledFeatures, policy: Policy) -> LabelledFeatures:
    return chosen if len(set(chosen.table.groups)) >= policy.min_guide_images else chosen.at([])
