"""A site's share of the representation adaptation phase (CLKM Eq. 15 and 17)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from locum.common.method.guides import SiteGuides, SourceGuides
from locum.common.method.head import Head
from locum.common.method.labels import Labelled
from locum.common.method.mmd import discrepancy, gaussian_mixture_kernel
from locum.common.method.quantizer import Quantizer
from locum.common.method.replay import draw_replay, draw_site_replay
from locum.common.method.sap import BATCH_SIZE, SapObjective, kernel_for
from locum.common.method.settings import RapSettings, SapSettings

_KERNEL_STEPS = 10
_EPISODE_IMAGES = 48  # in the support, and as many in the query
# The quantizer's penalty is zero at the first inner step, so one step would teach it nothing.
_INNER_STEPS, _INNER_RATE = 3, 0.03
MAX_CHANGE = 0.04  # of a site's update, over the norm of the weights that it changes
QUANTIZER_STEP = 3.0


@dataclass(frozen=True)
class RapTask:
    """What a site is given for one round, beside the extractor and the quantizer."""

    head: Head  # its predecessor's
    source: SourceGuides
    mix: Tensor  # the class shares in which the site is compared with the source
    earlier: Sequence[SiteGuides]
    neighbour: SiteGuides | None  # set at the two sites of the most distant consecutive pair
    sites: int  # M
    sap: SapSettings
    rap: RapSettings


@dataclass(frozen=True)
class Episode:
    """Every random draw of one outer step."""

    support: Tensor  # trunk activations
    query: Tensor
    inner: Sequence[tuple[Labelled, Tensor]]  # replay and reference, for each inner step
    replay: Labelled
    reference: Tensor
    earlier: Labelled | None
    neighbour: Tensor | None

    @classmethod
    def draw(cls, activations: Tensor, task: RapTask) -> "Episode":
        count = min(_EPISODE_IMAGES, len(activations) // 2)
        support, query = torch.randperm(len(activations))[: 2 * count].split(count)
        *inner, outer = [
            (
                draw_replay(task.source, [], BATCH_SIZE),
                task.source.draw_mix(count, task.mix),
            )
            for _ in range(_INNER_STEPS + 1)
        ]
        earlier = draw_site_replay(task.earlier, BATCH_SIZE)
        paired = task.neighbour is not None and not task.neighbour.is_empty
        neighbour = task.neighbour.draw_mix(count) if task.neighbour and paired else None
        return cls(activations[support], activations[query], inner, *outer, earlier, neighbour)


class BoundTerms(NamedTuple):
    source: Tensor
    distance: Tensor
    earlier: Tensor
    neighbour: Tensor

    def total(self, sites: int) -> Tensor:
        """The server weighs each site by 1/M, so Eq. 15's single max term is scaled by M."""
        return self.source + self.distance + self.earlier + sites * self.neighbour


@dataclass(frozen=True)
class LocalUpdate:
    stage: dict[str, Tensor]  # the change of the last stage's weights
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
    weights: Mapping[str, Tensor], query: Tensor, episode: Episode, task: RapTask
) -> BoundTerms:
    """Eq. 15 under the adapted head.

    The inner steps never see the earlier sites, so only D_Q can protect them.
    """
    head = partial(functional_call, task.head, dict(weights))
    seen = head(query)

    def error(replay: Labelled | None) -> Tensor:
        if replay is None:
            return query.new_zeros(())
        return functional.cross_entropy(head(replay.features).logits, replay.labels)

    def distance(other: Tensor | None) -> Tensor:
        if other is None:
            return query.new_zeros(())
        return discrepancy(gaussian_mixture_kernel, head(other).embedding, seen.embedding)

    return BoundTerms(
        error(episode.replay),
        distance(episode.reference),
        error(episode.earlier),
        distance(episode.neighbour),
    )


def local_update(
    activations: Tensor,
    encode: Callable[[Tensor], Tensor],
    stage: Mapping[str, Tensor],
    quantizer: Quantizer,
    task: RapTask,
) -> LocalUpdate:
    """Take a few steps of Eq. 17, in place, on `stage`: the parameters of `encode`."""
    received = {name: weight.detach().clone() for name, weight in stage.items()}
    quantizer = deepcopy(quantizer)
    quantizer.zero_grad()
    trainer = kernel_for(task.head, task.sap)
    objective = SapObjective(task.head, quantizer, trainer.kernel)
    optimiser = torch.optim.SGD(stage.values(), task.rap.outer_rate)
    history = []
    for _ in range(task.rap.local_steps):
        episode = Episode.draw(activations, task)
        support, query = encode(episode.support), encode(episode.query)
        for _ in range(_KERNEL_STEPS):
            reference = task.source.draw_mix(len(support), task.mix)
            trainer.step(task.head(reference).embedding, task.head(support).embedding)
        weights = sap_steps(objective, support, episode, task)
        terms = upper_bound(weights, query, episode, task)
        # Replay bypasses E, so nothing else holds the source's features in place.
        drift = torch.stack([(stage[name] - received[name]).square().sum() for name in stage]).sum()
        optimiser.zero_grad()
        loss = terms.total(task.sites) + drift.cpu()
        loss.backward(inputs=[*stage.values(), *quantizer.parameters()])
        optimiser.step()
        history.append(torch.stack(terms).detach())

    head = deepcopy(task.head)
    head.load_state_dict(weights)
    change = {name: (stage[name].detach() - received[name]).cpu() for name in stage}
    scale = min(1, MAX_CHANGE * norm(received) / (norm(change) or 1))
    return LocalUpdate(
        {name: scale * part for name, part in change.items()},
        {
            name: parameter.grad / task.rap.local_steps
            for name, parameter in quantizer.named_parameters()
            if parameter.grad is not None
        },
        head,
        dict(zip(BoundTerms._fields, torch.stack(history).mean(dim=0).tolist(), strict=True)),
    )


@torch.no_grad()
def distance_between(head: Head, first: SiteGuides, second: SiteGuides) -> float | None:
    """The distance of Eq. 15's max term. None when a site has no guide."""
    if first.is_empty or second.is_empty:
        return None
    x, y = (head(guides.draw_mix(256)).embedding for guides in (first, second))
    return discrepancy(gaussian_mixture_kernel, x, y).item()


def average(updates: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Each of the M sites counts 1/M, whatever its size. One update is held at a time."""
    mean: dict[str, Tensor] = {}
    for count, update in enumerate(updates, 1):
        mean = {name: mean.get(name, part).lerp(part, 1 / count) for name, part in update.items()}
    return mean


def norm(tensors: Mapping[str, Tensor]) -> float:
    return torch.stack([tensor.double().norm() for tensor in tensors.values()]).norm().item()


@torch.no_grad()
def step_quantizer(
    quantizer: Quantizer, gradient: Mapping[str, Tensor], length: float = QUANTIZER_STEP
) -> None:
    """Descend by a fixed length: a gradient taken through the SAP steps has no useful scale."""
    if size := norm(gradient):
        for name, parameter in quantizer.named_parameters():
            parameter.sub_((length / size * gradient[name].double()).to(parameter.dtype))
