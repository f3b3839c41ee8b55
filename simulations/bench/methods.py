"""Every row of the tables, with the settings that it is searched over."""

from collections.abc import Callable, Sequence

from locum.common.errors import InputError
from locum.simulations.bench import (
    aligning,
    consecutive,
    federated,
    floors,
    ours,
    pooling,
    source_free,
)
from locum.simulations.bench.interface import ALL, Answer, Method, Setting, grid

MEMBERSHIP = "membership"
_DEFAULT_GROUPS = ("floor", "ours", "told", "rival", "ablation")
_DRAWS = 3

_POWERS = (0.01, 0.25, 0.5, 1, None)
_SHOT = grid(rate=[1e-4, 1e-3, 1e-2, 3e-2], diversity=[1, 0])
_AAD = grid(rate=[1e-5, 1e-4, 1e-3, 1e-2], decay=[0.75, 5])
_TENT = grid(layers=["affine"], rate=[1e-3, 1e-2, 1e-1]) + grid(layers=["all"], rate=[1e-4, 1e-3])
_T3A = grid(supports=[5, 20, 100, ALL], layer=["features", "head"])
_UNLABELLED = [
    Method("source", "the source model", "floor", floors.source_only),
    Method(
        "fair",
        "the source model, with its prior's weight tuned",
        "floor",
        floors.with_prior,
        grid(power=_POWERS, mix=[False]),
    ),
    Method("placebo", "Locum, adapted to the source's own images", "floor", ours.placebo),
    Method("locum", "Locum", "ours", ours.locum),
    Method(
        "em", "EM prior correction", "rival", source_free.em, grid(steps=[3, 10, 30], power=_POWERS)
    ),
    Method("t3a", "T3A", "rival", source_free.t3a, _T3A),
    Method("tent", "TENT", "rival", source_free.tent, _TENT),
    Method("shot", "SHOT", "rival", source_free.shot, _SHOT),
    Method("aad", "AaD", "rival", source_free.aad, _AAD),
]


def _amount(labels: int) -> str:
    return "all labels" if labels == ALL else f"{labels} labels a class"


def _own_labels(name: str, floor: str, labels: int) -> list[Method]:
    draws = 1 if labels == ALL else _DRAWS
    search = grid(labels=[labels], penalty=[0.003, 0.03, 0.3], source=[0, 1])
    title, told = _amount(labels), [{"labels": labels}]
    return [
        Method(
            floor, f"logistic regression, {title}", "told", floors.with_labels, search, (), draws
        ),
        Method(name, f"Locum, {title}", "told", ours.locum, told, (floor,), draws),
    ]


_MIX = grid(power=_POWERS, mix=[True])
_TOLD = [
    Method(
        "fair-mix",
        "prior correction, a rough case mix",
        "told",
        floors.with_prior,
        _MIX,
        (),
        _DRAWS,
    ),
    Method(
        "mix", "Locum, a rough case mix", "told", ours.locum, [{"mix": True}], ("fair-mix",), _DRAWS
    ),
    *_own_labels("labels-5", "fair-labels-5", 5),
    *_own_labels("labels", "fair-labels", 20),
    *_own_labels("labels-all", "ceiling", ALL),
]


def _without(name: str, title: str, **setting: object) -> Method:
    run = ours.without if "part" in setting else ours.locum
    beside, draws = (("labels",), _DRAWS) if "labels" in setting else ((), 1)
    return Method(name, title, "ablation", run, [setting], beside, draws)


_ABLATIONS = [
    _without("no-offset", "no offset among the classes, and no guesses", shift_scale=100),
    _without("no-guesses", "no guessed classes", unlabelled_weight=0),
    _without("no-neighbours", "no neighbours in the guesses", n_neighbours=0),
    _without("no-holding-back", "no class held back", presence_threshold=1e-6),
    _without("no-covariance", "the source's covariance alone", covariance_weight=0),
    _without("no-steps", "no SAP steps", part="steps"),
    _without("no-head", "the source's guides without its head", part="head"),
    _without("no-guides", "the source's head without its guides", part="guides"),
    _without(
        "no-residual", "20 labels a class, and no regression", labels=20, regression_variance=0
    ),
]


def _journey(name: str, title: str, settings: Sequence[Setting], beside: str) -> Method:
    return Method(name, title, "journey", consecutive.clkm, settings, (beside,), folds=2)


def _fast(name: str, title: str, **change: object) -> Method:
    return _journey(name, title, [{**_FAST, **change}], "clkm-fast")


def _aligning(name: str) -> list[Method]:
    plain = grid(method=[name], rate=[2e-4, 1e-3], weight=[0.1, 1])
    held = grid(method=[name], rate=[2e-4, 1e-3], ewc=[1e2, 1e4])
    return [
        Method(
            name + suffix,
            name.upper() + more,
            "journey",
            aligning.align,
            search,
            ("head",),
            folds=2,
        )
        for suffix, more, search in (("", "", plain), ("-ewc", " with EWC", held))
    ]


def _trained(name: str, title: str, steps: str, *beside: str) -> Method:
    settings = [{"steps": steps}]
    return Method(name, title, "rounds", consecutive.whole_study, settings, beside, folds=2)


_ROUNDS = [
    _trained("source-trained", "Locum, after as many steps on the source alone", "source"),
    _trained("full", "Locum, after the rounds", "rounds", "source-trained"),
    _trained("lone", "Locum, after a lone site's steps on the tail", "site"),
]
_FAST = {"head_rate": 1e-3}
_CLKM = [{"head_rate": 2e-5}, {"head_rate": 2e-4}, _FAST, {**_FAST, "quantizer": 10}]
_JOURNEYS = [
    Method("head", "the source's head alone", "journey", aligning.head_alone, folds=2),
    _journey("clkm", "CLKM as published", _CLKM, "head"),
    *_aligning("dan"),
    *_aligning("jan"),
    _journey("clkm-fast", "CLKM with a fast head", [_FAST], "head"),
    _fast("no-rap", "without RAP", rap="none"),
    _fast("fixed-kernel", "with a fixed kernel for AK-MMD", kernel="fixed"),
    _fast("uniform-quantizer", "with an untrained quantizer", rap="extractor"),
    _fast("no-quantizer", "without the quantizer", quantizer=0),
    _fast("strong-quantizer", "with ten times the quantizer", quantizer=10),
]


def _sharing(name: str, labels: int, own: bool) -> list[Method]:
    """Locum's pool, and the other ways to use the same labels."""
    told: Setting = {"labels": [labels], "own": [own]}
    title = f"{_amount(labels)} at {'every site' if own else 'the other sites'}"
    searches = {
        "fedavg": grid(**told, head=[True], rate=[0.01, 0.1], by_size=[False]),
        "linear": grid(**told, head=[False], rate=[0.01, 0.1], by_size=[False, True]),
        "images": grid(**told, penalty=[0.03, 0.3]),
    }
    peers: dict[str, tuple[str, Callable[..., Sequence[Answer]]]] = {
        "fedavg": ("FedAvg", federated.fedavg),
        "linear": ("FedAvg of the linear term", federated.fedavg),
        "images": ("pooled images", federated.pooled_images),
    }
    draws = 1 if labels == ALL else 2
    return [
        Method(name, f"Locum, {title}", "pool", pooling.pooled, grid(**told), ("labels",), draws),
        *(
            Method(f"{name}-{key}", f"{peer}, {title}", "pool", run, searches[key], (name,), draws)
            for key, (peer, run) in peers.items()
        ),
    ]


def _point(name: str, title: str, draws: int = 1, **setting: object) -> Method:
    """A secure sum gives the plain one, so the curves spare its time."""
    settings = [{**setting, "secure": False}]
    return Method(name, title, "curve", pooling.pooled, settings, ("others-all",), draws)


SITES, EPSILONS = (1, 3), (1, 3, 8)
_POOL = [
    *_sharing("others", 20, own=False),
    *_sharing("others-all", ALL, own=False),
    *_sharing("everyone", 20, own=True),
    _point("others-5", "5 labels a class at the other sites", 2, labels=5),
    _point("everyone-5", "5 labels a class at every site", 2, labels=5, own=True),
    _point("everyone-all", "all labels at every site", labels=ALL, own=True),
    _point("clear", "all labels at the other sites, summed in the clear", labels=ALL),
    *(_point(f"sites-{n}", f"all labels at {n} of the others", labels=ALL, sites=n) for n in SITES),
    *(
        _point(f"epsilon-{e}", f"all labels at the other sites, ε = {e}", labels=ALL, epsilon=e)
        for e in EPSILONS
    ),
]

_TAIL_FEDAVG = Method(
    "everyone-tail",
    "FedAvg of the tail and the linear term, 20 labels a class at every site",
    "pool",
    federated.fedavg_of_tail,
    grid(labels=[20], rate=[0.003, 0.01]),
    ("everyone",),
    folds=2,
)

METHODS = [*_UNLABELLED, *_TOLD, *_POOL, *_ABLATIONS, *_ROUNDS, _TAIL_FEDAVG, *_JOURNEYS]


def choose_methods(names: Sequence[str]) -> list[Method]:
    """By name or by group. The source model always runs, since every gain is over it."""
    known = {"all", MEMBERSHIP, *(m.name for m in METHODS), *(m.group for m in METHODS)}
    if odd := [name for name in names if name not in known]:
        raise InputError(f"There is no method '{odd[0]}'. Choose from {', '.join(sorted(known))}.")
    wanted = {"source", *(names or _DEFAULT_GROUPS)}
    if "ablation" in wanted:
        wanted |= {"locum", "labels"}
    return [method for method in METHODS if wanted & {"all", method.name, method.group}]
