"""From features to a model's two outputs. Every model, shared or a site's own, has this form."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from locum.common.method.familiarity import scaled_down
from locum.common.method.guides import SourceGuides, squared_distances
from locum.common.method.head import Head
from locum.common.method.linear import Linear


def head_evidence(head: Head, temperature: float, features: Tensor, classes: int) -> Tensor:
    """(N, classes). It is centred, so it is neutral towards the classes that the head lacks."""
    logits = head(features).class_logits / temperature
    return functional.pad(logits - logits.mean(dim=1, keepdim=True), (0, classes - logits.shape[1]))


class Classifier(nn.Module):
    """probabilities = softmax(head(features - offset) / temperature + linear + log prior)

    With findings there is a softmax for each, over its absent and its present guide.
    The distance is the squared one to the nearest guide, over the squared radius.
    """

    def __init__(
        self,
        head: Head,
        temperature: float,
        offset: Tensor,
        linear: Linear,
        prior: Sequence[float],
        guides: SourceGuides,
        components: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.head, self.temperature, self._questions = head, temperature, guides.questions
        self.offset, self.weights = nn.Buffer(offset), nn.Buffer(linear.weights)
        self.bias = nn.Buffer(linear.bias + guides.questions.of_guides(torch.tensor(prior)).log())
        self.centre = nn.Buffer(guides.centre)
        # The large matrix is left as it is, so that a site's models have it in common.
        self.whitening, self._radius = nn.Buffer(guides.whitening), max(float(guides.radius), 1e-6)
        self.components = None if components is None else nn.Buffer(components)
        self.centres = nn.Buffer(self._whitened(guides.means[guides.counts > 0]))

    def _whitened(self, features: Tensor) -> Tensor:
        points = (features - self.centre) @ self.whitening / self._radius
        return points if self.components is None else scaled_down(self.components, points)

    def probabilities(self, features: Tensor) -> Tensor:
        opinion = head_evidence(self.head, self.temperature, features - self.offset, len(self.bias))
        return self._questions.probabilities(opinion + features @ self.weights + self.bias)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.probabilities(features)
        distances = squared_distances(self._whitened(features), self.centres)
        return probabilities, distances.amin(dim=1)
