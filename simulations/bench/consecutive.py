"""DAN and JAN as CLKM runs them: one model goes from site to site, with the source's images."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.mmd import discrepancy, gaussian_mixture_kernel
from locum.simulations.bench.interface import Outcome, Trial
from locum.simulations.bench.student import Depth, Seen, Student, descend

_FISHER_BATCHES = 16


def dan_distance(source: Seen, site: Seen) -> Tensor:
    """Long et al. (2015): multi-kernel MMD at each layer of the bottleneck."""
    pairs = zip(source.layers, site.layers, strict=True)
    return torch.stack([discrepancy(gaussian_mixture_kernel, x, y) for x, y in pairs]).sum()


def jan_distance(source: Seen, site: Seen) -> Tensor:
    """Long et al. (2017): MMD under the product of a kernel on features and one on predictions."""
    width = source.layers[-1].shape[1]

    def joint(points: Tensor) -> Tensor:
        features, predictions = points[:, :width], points[:, width:]
        return gaussian_mixture_kernel(features) * gaussian_mixture_kernel(predictions)

    x, y = (torch.cat([s.layers[-1], s.logits.softmax(dim=1)], dim=1) for s in (source, site))
    return discrepancy(joint, x, y)


def align(
    distance: Callable[[Seen, Seen], Tensor],
    trial: Trial,
    depth: Depth,
    rate: float,
    weight: float,
    ewc: float = 0,
) -> Outcome:
    """`ewc` weighs Kirkpatrick et al.'s (2017) pull towards the source model's weights."""
    source, labels = trial.lab.train[0], torch.from_numpy(trial.lab.train[1].labels)
    student = Student(trial.lab, depth, prior_power=1)  # Batches hold the source's own shares.
    parameters = student.parameters(student.bundle.head)
    optimiser = torch.optim.SGD(parameters, rate, momentum=0.9, fused=True)

    def learn_source(count: int) -> tuple[Seen, Tensor]:
        rows = torch.randint(len(source), (count,))
        seen = student.see(source, rows)
        return seen, functional.cross_entropy(seen.logits, labels[rows])

    anchors = [parameter.detach().clone() for parameter in parameters]
    fisher = _fisher(learn_source, parameters, student.batch_size) if ewc else []
    models = [student.model()]
    for images in trial.sites.values():
        for rows in student.batches(images):
            seen, error = learn_source(len(rows))
            descend(optimiser, error + weight * distance(seen, student.see(images, rows)))
            # The penalty's proximal step, which is stable at any strength.
            for parameter, anchor, importance in zip(parameters, anchors, fisher, strict=False):
                parameter.data.lerp_(anchor, 1 - 1 / (1 + rate * ewc * importance))
        models.append(student.model())
    return Outcome(dict(zip(trial.sites, models[1:], strict=True)), models)


def _fisher(
    learn: Callable[[int], tuple[Seen, Tensor]], parameters: Sequence[Tensor], batch_size: int
) -> list[Tensor]:
    """The diagonal. Near a minimum, a batch's squared gradient is one image's over its size."""
    totals = [torch.zeros_like(parameter) for parameter in parameters]
    for _ in range(_FISHER_BATCHES):
        gradients = torch.autograd.grad(learn(batch_size)[1], list(parameters))
        for total, gradient in zip(totals, gradients, strict=True):
            total += batch_size * gradient.square() / _FISHER_BATCHES
    return totals
