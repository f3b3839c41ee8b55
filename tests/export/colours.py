"""A made-up model whose results a test can choose, and which needs no torch to write.

A plain picture's class is its strongest colour. The darker it is, the less familiar. Red alerts.
"""

import hashlib
import io
import json

import onnx.parser
from PIL import Image

SIZE = 32
RED, GREEN, BLUE = (250, 90, 90), (90, 250, 90), (90, 90, 250)
UNCERTAIN, UNFAMILIAR, FOREIGN = (20, 200, 200), (0, 0, 220), (0, 0, 120)

_GRAPH = f"""
<ir_version: 8, opset_import: ["" : 13]>
colours (uint8[n, {SIZE}, {SIZE}, 3] images) => (float[n, 3] probabilities, float[n] distance)
<float softness = {{16}}, float familiar = {{100}}>
{{
    pixels = Cast<to = 1>(images)
    colour = ReduceMean<axes = [1, 2], keepdims = 0>(pixels)
    logits = Div(colour, softness)
    probabilities = Softmax(logits)
    brightness = ReduceMean<axes = [1], keepdims = 0>(colour)
    distance = Div(familiar, brightness)
}}
"""


def model(classes=("red", "green", "blue"), **entries):
    """The bytes of its ONNX file, with a manifest in format 1."""
    even = [1 / 3] * 3
    priors = {"prior": even, "decision_prior": even, "site_decision_prior": even}
    alert = {"threshold": 0.25, "sensitivity": 0.9, "set_on": "source", "cases": 20, "prior": even}
    manifest = {
        "format_version": 1,
        "classes": classes,
        "model": {"backbone": "small", "image_size": SIZE},
        "extractor_hash": "0" * 64,
        "calibration": {"temperature": 1, "mean_logits": [0] * 3, **priors},
        "adapted_to": "ward",
        "alerts": {classes[0]: alert},
        **entries,
    }
    return _sealed(_GRAPH, manifest)


def findings_model(slices=None, **entries):
    """Each colour is a finding, whose probability is a half at 160. Green is the rare one.

    With `slices` it takes volumes, none of which is unfamiliar.
    """
    volumes = {"volumes": True, "slicing": {"slices": slices}} if slices else {}
    manifest = {
        "format_version": 3,
        "classes": ("red", "green", "blue"),
        "findings": True,
        "model": {"backbone": "small", "image_size": SIZE, **volumes},
        "extractor_hash": "0" * 64,
        "calibration": {"temperature": 1, "prior": [0.4, 0.1, 0.4], "decision_prior": [0.5] * 3},
        "adapted_to": "ward",
        **entries,
    }
    own = """middle = Constant<value = float {10}>()
        above = Sub(logits, middle)
        probabilities = Sigmoid(above)"""
    graph = _GRAPH.replace("probabilities = Softmax(logits)", own)
    if slices:
        graph = graph.replace("uint8[n,", f"uint8[n, {slices},").replace("[1, 2]", "[1, 2, 3]")
        graph = graph.replace("{100}", "{1}")
    return _sealed(graph, manifest)


def _sealed(text, manifest):
    graph = onnx.parser.parse_model(text)
    graph.metadata_props.add(key="locum", value=json.dumps(manifest))
    digest = hashlib.sha256(graph.SerializeToString()).hexdigest()
    graph.metadata_props.add(key="locum.sha256", value=digest)
    return graph.SerializeToString()


def picture(colour):
    Image.new("RGB", (48, 36), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
