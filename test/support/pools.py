"""The corner of AveragePool in which onnxruntime differs from ONNX's own test case."""

import numpy as np
from onnx.reference import ReferenceEvaluator

from support.host import node_model


def is_dilated_ceil_average(settings):
    flags = settings.get("ceil_mode") and settings.get("count_include_pad")
    return bool(flags) and max(settings["dilations"]) > 1


def reference_average(x, settings, shape):
    """What ONNX's reference evaluator computes, with the overhang of ceil_mode given as pads.

    Left to itself, it puts half of an overhang before the input, which moves every window.
    """
    plain = {key: np.asarray(value).tolist() for key, value in settings.items()}
    before = np.array(plain["pads"][: x.ndim - 2])
    spans = (np.array(plain["kernel_shape"]) - 1) * plain["dilations"] + 1
    reach = (np.array(shape[2:]) - 1) * plain["strides"] + spans - before - x.shape[2:]
    plain |= {"ceil_mode": 0, "pads": [*before.tolist(), *reach.clip(min=0).tolist()]}
    model, feeds = node_model("AveragePool", [x], **plain)
    return ReferenceEvaluator(model).run(None, feeds)[0]
