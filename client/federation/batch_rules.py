"""Which of a site's labelled images may enter the pool next. Every floor counts patients."""

from collections import defaultdict
from collections.abc import Collection, Set

from locum.client.data.features import LabelledFeatures
from locum.client.federation.policy import Policy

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
    table, by_class = labelled.table, defaultdict(list)
    patients = table.groups
    barred = {row.group for row in table if row.group in taken or row.digest in taken}
    for place, row in enumerate(table):
        # One patient may have many lesions, so a lesion's ID cannot bound what they add.
        is_bounded = row.patient or not policy.budget
        if row.label in classes and row.group not in barred and is_bounded:
            by_class[row.label].append(place)

    def count(rows: list[int]) -> int:
        return len({patients[row] for row in rows})

    # Under a budget a floor would let one patient move a whole class in or out.
    floor = 1 if policy.budget else MIN_PATIENTS if is_hidden else policy.min_guide_images
    chosen = sorted(row for rows in by_class.values() if count(rows) >= floor for row in rows)
    return labelled.at(chosen if count(chosen) >= policy.min_guide_images else [])
