"""Locum takes a medical image classifier from hospital to hospital.

Each name is imported when it is first used, so `import locum` needs neither torch nor Flower.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from locum.adaptation import Adaptation, RejectedError, adapt
    from locum.common.data.layout import Layout
    from locum.common.errors import LocumError
    from locum.common.model.shared import SharedModel
    from locum.common.model.site import SiteModel
    from locum.common.report.results import Results
    from locum.common.scoring.comparison import Comparison
    from locum.encoding import features
    from locum.evaluation import evaluate
    from locum.export import Prediction, Predictor, predict_groups
    from locum.exporting import Export, export_onnx
    from locum.importing import Import, import_model
    from locum.loading import load
    from locum.simulation import simulate
    from locum.training import Training, train

__all__ = [
    "Adaptation",
    "Comparison",
    "Export",
    "Import",
    "Layout",
    "LocumError",
    "Prediction",
    "Predictor",
    "RejectedError",
    "Results",
    "SharedModel",
    "SiteModel",
    "Training",
    "adapt",
    "evaluate",
    "export_onnx",
    "features",
    "import_model",
    "load",
    "predict_groups",
    "simulate",
    "train",
]

# By module: the extra that it needs, and its names.
_HOMES: dict[str, tuple[str | None, ...]] = {
    "adaptation": ("train", "Adaptation", "RejectedError", "adapt"),
    "common.data.layout": (None, "Layout"),
    "common.errors": (None, "LocumError"),
    "common.model.shared": ("train", "SharedModel"),
    "common.model.site": ("train", "SiteModel"),
    "common.report.results": ("simulation", "Results"),
    "common.scoring.comparison": (None, "Comparison"),
    "encoding": ("train", "features"),
    "evaluation": (None, "evaluate"),
    "export": (None, "Prediction", "Predictor", "predict_groups"),
    "exporting": ("train", "Export", "export_onnx"),
    "importing": ("train", "Import", "import_model"),
    "loading": ("train", "load"),
    "simulation": ("simulation", "simulate"),
    "training": ("train", "Training", "train"),
}


def __getattr__(name: str) -> Any:
    for module, (extra, *names) in _HOMES.items():
        if name in names:
            import_module("locum.common.system.extras").require(extra)
            return getattr(import_module(f"locum.{module}"), name)
    raise AttributeError(f"module 'locum' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
