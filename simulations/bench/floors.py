"""The source model with each kind of information, but with none of Locum's adaptation."""

import torch
from torch import Tensor
from torch.nn import functional

from locum.simulations.bench.interface import Answer, Fold, Trial, at_each_site
from locum.simulations.bench.student import Student, bias_under

_ABSENT = -30.0  # added to the logit of a class that a site does not see
_ITERATIONS = 40


@at_each_site
def source_only(fold: Fold, trial: Trial, draw: int) -> Answer:
    return Answer.of(fold.source.model, trial.asked.features, fold.classes)


@at_each_site
@torch.no_grad()
def with_prior(fold: Fold, trial: Trial, draw: int, power: float | None, mix: bool) -> Answer:
    """Prior correction by a rough case mix, or else by the source's own shares."""
    prior = torch.tensor(fold.source.model.manifest.calibration.prior)
    if mix:
        prior = trial.rough_mix(len(fold.classes), draw)
    evidence = Student(fold.source.model).evidence(trial.asked.features)
    bias = bias_under(prior, power)
    return Answer((evidence + prior.log()).softmax(dim=1), (evidence + bias).argmax(dim=1)[None])


@at_each_site
def with_labels(
    fold: Fold, trial: Trial, draw: int, labels: int, penalty: float, source: float
) -> Answer:
    """Logistic regression on the site's labels, added to this share of the source's evidence."""
    rows, student = trial.labelled(labels, draw), Student(fold.source.model).requires_grad_(False)
    given, classes = trial.images.features[rows], torch.from_numpy(trial.labels[rows])
    known, centre = only(classes, len(fold.classes)), trial.images.features.mean(dim=0)
    start = source * student.evidence(given) + known
    weights, bias = regression(given - centre, classes, balance(classes), start, penalty)
    asked = trial.asked.features
    logits = source * student.evidence(asked) + known + (asked - centre) @ weights + bias
    return Answer(logits.softmax(dim=1), logits.argmax(dim=1)[None], rows)


def only(labels: Tensor, classes: int) -> Tensor:
    """A bias that rules out every class but these."""
    return _ABSENT * (labels.bincount(minlength=classes) == 0)


def balance(labels: Tensor) -> Tensor:
    """Weights of one on average, under which every class counts alike."""
    weights = 1 / labels.bincount()[labels]
    return weights / weights.mean()


def regression(
    features: Tensor, labels: Tensor, importance: Tensor, start: Tensor, penalty: float
) -> tuple[Tensor, Tensor]:
    """The weights and the bias to add to the logits `start`. `penalty` is for unit features."""
    unit = features.square().sum(dim=1).mean().sqrt()
    weights = torch.zeros(features.shape[1], start.shape[1], requires_grad=True)
    bias = torch.zeros(start.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weights, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = start + features @ weights / unit + bias
        errors = functional.cross_entropy(logits, labels, reduction="none")
        total = (errors @ importance + penalty * weights.square().sum() / 2) / len(labels)
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return weights.detach() / unit, bias.detach()
