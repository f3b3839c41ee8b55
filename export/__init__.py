"""Writing ONNX models, and running them at a workstation."""

import os

# ONNX Runtime's official builds send telemetry to Microsoft, on Linux too. Only this variable,
# set before it loads, stops the uploader: its `disable_telemetry_events` comes too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from locum.export.grouping import GroupPrediction, predict_groups
from locum.export.predictor import Prediction, Predictor

__all__ = ["GroupPrediction", "Prediction", "Predictor", "predict_groups"]
