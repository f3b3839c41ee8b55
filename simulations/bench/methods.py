"""Every row of the table, with the settings that it is tuned over."""

from functools import partial

from locum.simulations.bench import consecutive, floors, light, ours, source_free
from locum.simulations.bench.interface import Method, Setting, grid

_POWERS = (0.25, 1.0)
_HEAD: Setting = {"depth": ["head"], "rate": [1e-5, 1e-4, 1e-3, 1e-2]}
_STAGE: Setting = {"depth": ["stage"], "rate": [3e-4]}
_SOURCE_FREE = grid(**_HEAD, prior_power=_POWERS) + grid(**_STAGE, prior_power=_POWERS)
_ALIGNING = grid(depth=["head"], rate=[1e-4, 1e-3, 1e-2], weight=[0.1, 1.0])
_ALIGNING += grid(depth=["stage"], rate=[1e-3], weight=[0.3])
_WITH_EWC = grid(depth=["head"], rate=[1e-3, 1e-2], weight=[0.1, 1.0], ewc=[1e3, 1e5])
_WITH_EWC += grid(depth=["stage"], rate=[1e-3], weight=[0.3], ewc=[1e5])

_dan = partial(consecutive.align, consecutive.dan_distance)
_jan = partial(consecutive.align, consecutive.jan_distance)

_FLOORS = [
    Method("source", "source only", "floor", floors.source_only, tunes_bias=False, seeds=1),
    Method("fair", "fair source-only", "floor", floors.source_only, seeds=1),
    Method("placebo", "placebo", "floor", ours.placebo),
]
_TENT = grid(rate=[1e-4, 1e-3], site_statistics=[False], prior_power=[1.0])
_TENT += grid(rate=[1e-3], site_statistics=[False, True], prior_power=[0.25])
_AAD = grid(**_HEAD, prior_power=_POWERS, decay=[1, 5]) + grid(**_STAGE, prior_power=[1], decay=[5])
_T3A = grid(supports=[1, 5, 20, 100, 10**6], prior_power=_POWERS)
_EM = grid(steps=[1, 3, 100], prior_power=[0.25, 0.5, 1])
_RIVALS = [
    Method("adabn", "AdaBN", "rival", light.adabn, grid(share=[0.1, 0.4, 1.0]), seeds=1),
    Method("tent", "TENT", "rival", light.tent, _TENT),
    Method("t3a", "T3A", "rival", light.t3a, _T3A, seeds=1),
    Method("shot", "SHOT", "rival", partial(source_free.shot, diversity=1), _SOURCE_FREE),
    Method(
        "shot-plain",
        "SHOT, no diversity",
        "rival",
        partial(source_free.shot, diversity=0),
        _SOURCE_FREE,
    ),
    Method("aad", "AaD", "rival", source_free.aad, _AAD),
    Method("em", "EM prior correction", "rival", light.em_prior, _EM, seeds=1),
    Method("dan", "DAN", "rival", _dan, _ALIGNING),
    Method("dan-ewc", "DAN with EWC", "rival", _dan, _WITH_EWC),
    Method("jan", "JAN", "rival", _jan, _ALIGNING),
    Method("jan-ewc", "JAN with EWC", "rival", _jan, _WITH_EWC),
]
_LOCUM = [
    Method("locum", "Locum", "ours", ours.locum, tunes_bias=False),
    Method("locum-tuned", "Locum, with a tuned bias", "ours", ours.locum),
]


def _told(name: str, title: str, **setting: object) -> Method:
    run = ours.told_case_mix if "error" in setting else ours.told_labels
    return Method(name, title, "told", run, [setting], tunes_bias=False)


_MIX_POWERS, _PENALTIES = grid(power=[0.25, 0.33, 0.5, 0.75]), grid(inverse_penalty=[1, 3, 10, 30])
_TOLD = [
    Method(
        "fair-mix",
        "fair source-only, case mix",
        "told",
        floors.source_with_mix,
        _MIX_POWERS,
        seeds=1,
    ),
    _told("mix", "Locum, case mix", error=1),
    _told("mix-doubled", "Locum, case mix with its largest share doubled", error=2),
    _told("mix-halved", "Locum, case mix with its largest share halved", error=0.5),
    _told("labels", "Locum, 20 labels a class", count=20, chosen="by class"),
    _told("labels-suggested", "Locum, 50 suggested labels", count=50, chosen="suggested"),
    _told("labels-random", "Locum, 50 random labels", count=50, chosen="random"),
    Method(
        "ceiling",
        "a head on all the site's labels",
        "told",
        floors.labelled_head,
        _PENALTIES,
        seeds=1,
    ),
]


def _in_rap(name: str, title: str, **changes: Setting) -> Method:
    return Method(name, title, "ablation", ours.locum, [{"changes": changes}], seeds=1)


def _in_sap(name: str, title: str, **changes: object) -> Method:
    return Method(name, title, "ablation", ours.locum, [{"after_rap": {"sap": changes}}], seeds=1)


_UNCORRECTED = {"smoothing": 0, "centring": 0, "prior_shift": 0}
_FIXED = {"kernel": "fixed"}
_ABLATIONS = [
    Method("full", "full", "ablation", ours.locum, seeds=1),
    _in_rap("extractor", "extractor only", sap={**_FIXED, "quantizer": 0}),
    _in_rap("quantizer", "quantizer only", sap=_FIXED, rap={"outer_rate": 0, "source_steps": 0}),
    _in_rap("both", "both, with a fixed kernel", sap=_FIXED),
    _in_rap(
        "clkm",
        "CLKM: no correction, no self-training",
        sap={"correction": _UNCORRECTED},
        rap={"self_training": 0},
    ),
    _in_rap("source-steps", "RAP's source steps alone", rap={"outer_rate": 0}),
    _in_rap("no-rap", "no RAP", rap={"rounds": 0}),
    Method("uniform-quantizer", "a uniform quantizer", "ablation", ours.uniform_quantizer, seeds=1),
    _in_sap("no-quantizer", "no quantizer", quantizer=0),
    _in_sap("no-steps", "no SAP steps", steps=0),
    _in_sap(
        "no-correction",
        "no correction",
        correction=_UNCORRECTED,
    ),
    _in_sap("no-smoothing", "no smoothing", correction={"smoothing": 0}),
    _in_sap("no-centring", "no centring", correction={"centring": 0}),
    _in_sap("no-prior-shift", "no prior shift", correction={"prior_shift": 0}),
    _in_sap("adapter", "the adapter at every site", adapter="always"),
]

DEFAULT = [*_FLOORS, *_LOCUM, *_TOLD, *_RIVALS, *_ABLATIONS]
# It trains a second source model, so it runs only when it is named.
ALL = [
    *DEFAULT,
    Method(
        "no-separability", "no class separability", "ablation", ours.without_separability, seeds=1
    ),
]
