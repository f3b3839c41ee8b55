"""What labelled images say about the guides, as sums that add up exactly across hospitals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides, shrunk_factor
from locum.common.method.questions import ONE_CLASS, Questions, answers_in, members_of
from locum.common.method.settings import AdapterSettings

# A count's part in a patient's bounded vector. The means need the rest of its length.
_COUNT_SCALE = 0.3
_NOTHING = 1e-3  # of a count, which is what rounding leaves of a difference

ClassMeans = Mapping[str, tuple[int, Tensor]]  # the count and the mean features, by class


@dataclass(frozen=True)
class Statistics:
    """Of residuals: features less their class's origin, in the source's whitened coordinates.

    The origin is the source's mean of the class, or the source's centre for a class that it lacks.
    So every number is near one for each image, which suits a fixed-point grid. With findings, an
    image has a residual for each of its known marks.

    A site tells only counts and sums. Second moments would hold each image's direction, and were
    measured to add nothing, so the images are taken to spread as the source's do.
    """

    classes: tuple[str, ...]  # the source's first, in their order
    counts: Tensor  # (guides,), in float64 like the others
    sums: Tensor  # (guides, features)
    moments: Tensor  # (features, features), the sum of the residuals' outer products
    questions: Questions = ONE_CLASS

    @classmethod
    def empty(cls, classes: Sequence[str], width: int, questions: Questions = ONE_CLASS) -> Self:
        length = cls.flat_length(len(classes), width, questions)
        return cls.from_flat(torch.zeros(length), classes, width, questions)

    @classmethod
    def of_sums(
        cls, classes: Sequence[str], counts: Tensor, sums: Tensor, questions: Questions = ONE_CLASS
    ) -> Self:
        """With the moments that the source's spread around these means would give.

        A site sends none of its own. They show much of single images, and gained nothing on skin
        or on blood.
        """
        spread = (counts - 1).clamp(min=0).sum() * torch.eye(sums.shape[1])
        means = sums / counts.where(counts > _NOTHING, torch.inf)[:, None]
        return cls(tuple(classes), counts, sums, spread + sums.T @ means, questions)

    @property
    def images(self) -> int:
        return round(self.questions.images(self.counts))

    @property
    def by_class(self) -> dict[str, float]:
        """The images of each class, or those in which each finding is present."""
        return dict(zip(self.classes, self.questions.of_classes(self.counts).tolist(), strict=True))

    def over(self, classes: Sequence[str]) -> Self:
        """With more classes, or in another order."""
        if lost := [name for name, count in self.by_class.items() if count]:
            assert set(lost) <= set(classes), "the moments would still hold a class that is gone"
        places = torch.tensor([[new == old for old in self.classes] for new in classes]).double()
        places = places.kron(torch.eye(self.questions.guides_each))
        counts, sums = places @ self.counts, places @ self.sums
        return replace(self, classes=tuple(classes), counts=counts, sums=sums)

    def __add__(self, other: Self) -> Self:
        classes = tuple(dict.fromkeys(self.classes + other.classes))
        a, b = self.over(classes), other.over(classes)
        return replace(
            a, counts=a.counts + b.counts, sums=a.sums + b.sums, moments=a.moments + b.moments
        )

    def __sub__(self, other: Self) -> Self:
        rest = self + replace(other, counts=-other.counts, sums=-other.sums)
        return self.of_sums(rest.classes, rest.counts, rest.sums, self.questions)

    def flat(self) -> Tensor:
        """One vector, with half of the symmetric moments."""
        rows, columns = torch.triu_indices(*self.moments.shape)
        return torch.cat([self.counts, self.sums.flatten(), self.moments[rows, columns]])

    @staticmethod
    def flat_length(classes: int, width: int, questions: Questions = ONE_CLASS) -> int:
        return questions.guides_each * classes * (1 + width) + width * (width + 1) // 2

    @classmethod
    def from_flat(
        cls, vector: Tensor, classes: Sequence[str], width: int, questions: Questions = ONE_CLASS
    ) -> Self:
        rows, columns = torch.triu_indices(width, width)
        guides = questions.guides_each * len(classes)
        counts, sums, half = vector.double().split([guides, guides * width, len(rows)])
        moments = half.new_zeros(width, width)
        moments[rows, columns] = moments[columns, rows] = half
        return cls(tuple(classes), counts, sums.view(guides, width), moments, questions)


def origins(source: SourceGuides, classes: int) -> Tensor:
    """Where each class's residuals start from, (classes, features)."""
    return torch.cat([source.means, source.centre.expand(classes - len(source.means), -1)])


def statistics_of(
    source: SourceGuides, features: Tensor, labels: Tensor, classes: Sequence[str]
) -> Statistics:
    """`labels` index `classes`, which begin with the source's."""
    members = members_of(labels, source.questions.guides_each * len(classes)).double()
    points, starts = (
        (rows - source.centre).double() @ source.whitening.double()
        for rows in (features, origins(source, len(members.T)))
    )
    counts = members.sum(dim=0)
    sums = members.T @ points - counts[:, None] * starts
    return Statistics.of_sums(classes, counts, sums, source.questions)


def without_camera(source: SourceGuides, features: Tensor, labels: Tensor) -> Tensor:
    """A site's labelled features, less their common move as far as its camera is plainly another.

    Every site corrects for its own offset. In the pool, a large one would pass for a way in which
    each class varies. A small one is rather the site's diseases, and stays. With findings none
    does, since the marks account for the diseases.
    """
    members = members_of(labels, len(source.means))
    move = (members.sum(dim=1) @ features - members.sum(dim=0) @ source.means) / members.sum()
    if source.questions.findings:
        return features - move
    shift = (move @ source.metric).square().sum() / source.class_variance
    return features - (shift / (shift + AdapterSettings().shift_scale)) ** 3 * move


def statistics_of_means(
    source: SourceGuides, classes: Sequence[str], added: ClassMeans
) -> Statistics:
    """Of new classes that are known by a count and a mean."""
    questions, names = source.questions, (*classes, *added)
    counts = torch.zeros(questions.guides_each * len(names))
    means, rows = origins(source, len(counts)), questions.of_classes(torch.arange(len(counts)))
    for row, (count, mean) in zip(rows[len(classes) :], added.values(), strict=True):
        counts[row], means[row] = count, mean
    residuals = _residuals(source, means, torch.arange(len(means)), len(means))
    return Statistics.of_sums(names, counts.double(), counts[:, None] * residuals, questions)


def pooled_guides(source: SourceGuides, pool: Statistics, weight: float = 1) -> SourceGuides:
    """The guides that the source's images and the pool's would give, fitted together.

    Each of the pool's counts for `weight` images. A class that the source lacks and no site gives
    any more has a count of zero.
    """
    known, factor = len(source.means) // source.questions.guides_each, source.cholesky.double()
    start = source.over([row if row < known else None for row in range(len(pool.classes))])
    is_given = pool.counts >= 0.5  # Less is what rounding leaves once a site is taken out.
    given = weight * pool.counts * is_given
    moments, counts = factor @ pool.moments @ factor.T, start.counts + given
    sums, variance = pool.sums @ factor.T, (source.metric * (moments.float() @ source.metric)).sum()
    variance = variance / float(pool.counts.sum().clamp(min=1))
    precisions = start.precisions(pool.counts.float(), sums.float(), variance)
    moves = weight * sums * (is_given / (precisions + given).clamp(min=1e-12))[:, None]
    spread = weight * (moments - moves.T @ sums)
    covariance = (source.counts.sum() * source.covariance + spread) / counts.sum()
    return replace(
        source,
        counts=counts.float(),
        means=(start.means + moves).float(),
        cholesky=shrunk_factor(covariance).float(),
    )


def bounded(
    source: SourceGuides, features: Tensor, labels: Tensor, patients: Tensor, classes: int
) -> Tensor:
    """Counts and sums as one vector, to which no patient adds more than a length of one.

    `patients` numbers each image's patient from 0. The whitening and the scale are the source's
    own. A patient's counts shrink with their sums, so the ratio is still a mean.
    """
    classes, (images, labels) = source.questions.guides_each * classes, answers_in(labels)
    residuals = _residuals(source, features[images], labels, classes) / source.radius
    rows = functional.pad(residuals, (1, 0), value=_COUNT_SCALE)
    pairs, pair_of = (patients[images] * classes + labels).unique(return_inverse=True)
    parts = rows.new_zeros(len(pairs), rows.shape[1]).index_add_(0, pair_of, rows)
    owners = pairs // classes
    lengths = owners.bincount(parts.square().sum(dim=1)).sqrt()
    clipped = parts / lengths.clamp(min=1)[owners, None]
    return rows.new_zeros(classes, rows.shape[1]).index_add_(0, pairs % classes, clipped).flatten()


def from_bounded(
    source: SourceGuides, vector: Tensor, noise: float, classes: Sequence[str]
) -> Statistics:
    """The statistics in a `bounded` vector whose entries have noise of this standard deviation.

    A noisy mean of many images is as good as a clean mean of fewer, and is counted as that many.
    """
    rows = vector.double().view(-1, 1 + len(source.centre))
    counts = rows[:, 0] / _COUNT_SCALE
    is_seen = rows[:, 0] > 3 * noise
    counts = counts.where(is_seen, 1)
    means = source.radius * rows[:, 1:] / counts[:, None]
    effective = is_seen / (1 / counts + (source.radius * noise / counts) ** 2)
    if source.questions.findings:  # The camera comes out here, where that costs no privacy.
        means -= effective @ means / effective.sum().clamp(min=1e-12)
    return Statistics.of_sums(classes, effective, effective[:, None] * means, source.questions)


def _residuals(source: SourceGuides, features: Tensor, labels: Tensor, classes: int) -> Tensor:
    return (features - origins(source, classes)[labels]).double() @ source.whitening.double()
