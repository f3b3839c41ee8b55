"""Writing ONNX models, and running them at a workstation."""

from locum.export.predictor import Prediction, Predictor

__all__ = ["Prediction", "Predictor"]
