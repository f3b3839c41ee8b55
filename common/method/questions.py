"""What a model is asked of an image: which class it shows, or whether it has each of some findings.

Each answer has a guide, and competes only with the other answers to its question. Classes are the
answers to one question. Finding k is a question of its own, with the guides 2k for absent and
2k + 1 for present. Labels are (N,) indices of guides, or else (N, findings) marks: 0 for absent,
1 for present and -1 for unknown.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Questions:
    findings: bool = False

    @property
    def guides_each(self) -> int:
        """For each name among a model's classes."""
        return 2 if self.findings else 1

    def apart(self, values: Tensor) -> Tensor:
        """(..., guides) as (..., questions, answers)."""
        return values.unflatten(-1, (-1, 2) if self.findings else (1, -1))

    def of_classes(self, values: Tensor) -> Tensor:
        """(..., guides) as (..., classes), where a finding stands for its being present."""
        return values[..., 1::2] if self.findings else values

    def of_guides(self, shares: Tensor) -> Tensor:
        """The inverse, for (classes,) shares."""
        return torch.stack([1 - shares, shares], dim=1).flatten() if self.findings else shares

    def with_absent(self, is_chosen: Tensor) -> Tensor:
        """A mask of guides, widened by each finding's absent one, which needs no image."""
        return is_chosen | (torch.arange(len(is_chosen)) % 2 == 0) if self.findings else is_chosen

    def images(self, counts: Tensor) -> float:
        """Behind these counts by guide: the most that answer any one question."""
        return float(self.apart(counts).sum(dim=1).max())

    def probabilities(self, scores: Tensor) -> Tensor:
        """(N, classes), from the scores of the guides."""
        return self.of_classes(self.apart(scores).softmax(dim=2).flatten(1))

    def rivals(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The scores, with all ruled out but the answers to the question of each row's guide.

        A head's last score, "unknown", is an answer to every question.
        """
        if not self.findings:
            return scores
        own, asked = torch.arange(scores.shape[1]) // 2, labels[:, None] // 2
        unknown = scores.shape[1] // 2
        return scores.where((own == asked) | (own == unknown) | (asked == unknown), -torch.inf)

    def cross_entropy(self, scores: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.rivals(scores, labels), labels)

    def surest(self, scores: Tensor) -> Tensor:
        """The `rivals` of the answer that each row is surest of, so that it joins one guide."""
        known = scores[:, : scores.shape[1] // self.guides_each * self.guides_each]
        return self.rivals(scores, self.apart(known).softmax(dim=2).flatten(1).argmax(dim=1))


ONE_CLASS = Questions()


def members_of(labels: Tensor, guides: int) -> Tensor:
    """(N, guides), with 1 where an image belongs to a guide. An unknown mark joins neither."""
    if labels.ndim == 1:
        return functional.one_hot(labels, guides).float()
    return torch.stack([labels == 0, labels == 1], dim=2).flatten(1).float()


def answers_in(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each label or known mark, as the row of its image and the index of its guide."""
    if labels.ndim == 1:
        return torch.arange(len(labels)), labels
    rows, guides = members_of(labels, 2 * labels.shape[1]).nonzero().T
    return rows, guides
