"""A site's share of the representation adaptation phase (CLKM Eq. 15 and 17)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.func import functional_call

from locum.common.method import tail_training
from locum.common.method.guides import SiteGuides, SourceGuides
from locum.common.method.head import Head
from locum.common.method.labels import Labelled
from locum.common.method.mmd import discrepancy, gaussian_mixture_kernel
from locum.common.method.quantizer import Quantizer
from locum.common.method.replay import draw_replay, draw_site_replay
from locum.common.method.sap import BATCH_SIZE, SapObjective, kernel_for
from locum.common.method.settings import RapSettings, SapSettings
from locum.common.method.site_adapter import SiteAdapter

_KERNEL_STEPS = 4
# The quantizer's penalty is zero at the first inner step, so one step would teach it nothing.
# At three times this rate, the steps can raise the loss that they should lower.
_INNER_STEPS, _INNER_RATE = 3, 0.01
QUANTIZER_STEP = 3.0
# The source's own images lie about 0.01 from their guides, and those of another stain about 0.1.
_PLAIN_DISCREPANCY, _LEAST_SHARE = 0.1, 0.01


def guessed_classes(site: SiteAdapter, features: Tensor) -> Tensor:
    """The likeliest guide of each image.

    They choose the references, and are no targets. At a site with uneven classes even the confident
    guesses of a rare class are mostly wrong, and a tail that learns them harms every site.
    """
    scores = site.linear_(features) + site.prior_.log()
    return site.guides.questions.surest(scores).argmax(dim=1)


@dataclass(frozen=True)
class RapTask:
    """What a site works with in one round, beside the tail and the quantizer."""

    head: Head
    source: SourceGuides
    earlier: Sequence[SiteGuides]  # of the sites that the head has visited
    guesses: Tensor  # a guide for each of the site's images
    sap: SapSettings
    rap: RapSettings


@dataclass(frozen=True)
class Episode:
    """Every random draw of one outer step. The guides stand in for the source's images.

    A reference is drawn in the classes that the site's images are taken for, or the tail would
    learn to hide a difference in diseases.
    """

    activations: Tensor  # the support, and then as many for the query
    labels: Tensor  # guessed
    inner: Sequence[tuple[Labelled, Tensor]]  # replay and reference, for each inner step
    replay: Labelled
    reference: Tensor
    earlier: Labelled | None

    @classmethod
    def draw(cls, activations: Tensor, task: RapTask) -> Self:
        count = min(tail_training.BATCH_SIZE, len(activations)) // 2
        rows = torch.randperm(len(activations))[: 2 * count]
        support, query = task.guesses[rows].split(count)
        *inner, outer = [
            (draw_replay(task.source, [], BATCH_SIZE), task.source.draw(labels))
            for labels in (*[support] * _INNER_STEPS, query)
        ]
        earlier = draw_site_replay(task.earlier, BATCH_SIZE)
        return cls(activations[rows], task.guesses[rows], inner, *outer, earlier)


class BoundTerms(NamedTuple):
    source: Tensor
    distance: Tensor
    earlier: Tensor


@dataclass(frozen=True)
class LocalUpdate:
    change: dict[str, Tensor]  # of the tail's weights
    quantizer: dict[str, Tensor]  # the mean gradient
    head: Head
    losses: dict[str, float]


def sap_steps(
    objective: SapObjective, support: Tensor, episode: Episode, task: RapTask
) -> dict[str, Tensor]:
    """The head's weights after a few steps of Eq. 16, as a function of E and D_Q."""
    weights = {name: p.detach().requires_grad_() for name, p in task.head.named_parameters()}
    for replay, reference in episode.inner:
        head = partial(functional_call, task.head, weights)
        loss = objective.terms(head, replay, reference, support).total(task.sap)
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        weights = {
            name: weight - _INNER_RATE * gradient
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        }
    return weights


def upper_bound(
    weights: Mapping[str, Tensor], features: Tensor, episode: Episode, task: RapTask
) -> BoundTerms:
    """Eq. 15 under the adapted head.

    The inner steps never see the earlier sites, so only D_Q can protect them.
    """
    head, query = partial(functional_call, task.head, dict(weights)), features.chunk(2)[1]
    cross_entropy = task.source.questions.cross_entropy

    def error(replay: Labelled | None) -> Tensor:
        if replay is None:
            return query.new_zeros(())
        return cross_entropy(head(replay.features).logits, replay.labels)

    embeddings = head(episode.reference).embedding, head(query).embedding
    return BoundTerms(
        error(episode.replay),
        discrepancy(gaussian_mixture_kernel, *embeddings),
        error(episode.earlier),
    )


@torch.no_grad()
def share_of_rate(features: Tensor, task: RapTask) -> float:
    """How much there is to learn from a site, from 0 to 1, by the discrepancy of all its images.

    Adam's steps are of full length however small the loss. Where little is left of it but that real
    features are not Gaussian, such steps would wear away what the encoder knows.
    """
    embeddings = (task.head(x).embedding for x in (task.source.draw(task.guesses), features))
    share = discrepancy(gaussian_mixture_kernel, *embeddings) / _PLAIN_DISCREPANCY
    return float(share.clamp(_LEAST_SHARE, 1))


def local_update(
    activations: Tensor,
    encode: Callable[[Tensor], Tensor],
    trained: Mapping[str, Tensor],
    quantizer: Quantizer,
    task: RapTask,
    rate: float,
) -> LocalUpdate:
    """Take a few steps of Eq. 17, in place, on `trained`: the parameters of `encode`."""
    received = {name: weight.detach().clone() for name, weight in trained.items()}
    quantizer = deepcopy(quantizer)
    quantizer.zero_grad()
    trainer = kernel_for(task.head, task.sap)
    objective = SapObjective(task.head, quantizer, trainer.kernel, task.source.questions)
    history = []
    for _ in tail_training.adam_steps(trained, rate, task.rap.local_steps):
        episode = Episode.draw(activations, task)
        features = encode(episode.activations)
        support = features.chunk(2)[0]
        for _ in range(_KERNEL_STEPS):
            reference = task.source.draw(episode.labels.chunk(2)[0])
            trainer.step(task.head(reference).embedding, task.head(support).embedding)
        weights = sap_steps(objective, support, episode, task)
        terms = torch.stack(upper_bound(weights, features, episode, task))
        terms.sum().backward(inputs=[*trained.values(), *quantizer.parameters()])
        history.append(terms.detach())

    head = deepcopy(task.head)
    head.load_state_dict(weights)
    return LocalUpdate(
        {name: (weight.detach() - received[name]).cpu() for name, weight in trained.items()},
        {
            name: parameter.grad / task.rap.local_steps
            for name, parameter in quantizer.named_parameters()
            if parameter.grad is not None
        },
        head,
        dict(zip(BoundTerms._fields, torch.stack(history).mean(dim=0).tolist(), strict=True)),
    )


def average(updates: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Each of the M sites counts 1/M, whatever its size. One update is held at a time."""
    mean: dict[str, Tensor] = {}
    for count, update in enumerate(updates, 1):
        mean = {name: mean.get(name, part).lerp(part, 1 / count) for name, part in update.items()}
    return mean


@torch.no_grad()
def step_quantizer(
    quantizer: Quantizer, gradient: Mapping[str, Tensor], length: float = QUANTIZER_STEP
) -> None:
    """Descend by a fixed length: a gradient taken through the SAP steps has no useful scale."""
    if size := tail_training.norm(gradient):
        for name, parameter in quantizer.named_parameters():
            parameter.sub_((length / size * gradient[name].double()).to(parameter.dtype))
