"""Compares models of one contrib op with onnxruntime.

check_contrib("FastGelu", [x, Weight(bias)])
"""

from typing import NamedTuple

import numpy as np

from ipuc.onnx_io.contrib import CONTRIB_OPS

from support import check_model, make_model, node


class Weight(NamedTuple):
    """An operand that is an initializer, and not an input."""

    array: np.ndarray


def contrib_model(op_type, operands, outputs=(0,), domain=None, opset=21, **attributes):
    """A model of the one node "n", and its inputs. None leaves an operand out.

    `outputs` holds the positions of the outputs to name, each as y0, y1, …
    """
    if domain is None:
        domain = "" if ("", op_type) in CONTRIB_OPS else "com.microsoft"
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    results = [f"y{i}" if i in outputs else "" for i in range(max(outputs) + 1)]
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    feeds = {name: np.asarray(x) for name, x in given.items() if not isinstance(x, Weight)}
    weights = {name: x.array for name, x in given.items() if name not in feeds}
    nodes = [node(op_type, names, results, "n", domain=domain, **attributes)]
    return make_model(nodes, feeds, opset=opset, weights=weights), feeds


def check_contrib(op_type, operands, outputs=(0,), tolerance=None, **attributes):
    """`check_model` for `contrib_model`, on a few tiles."""
    return check_model(*contrib_model(op_type, operands, outputs, **attributes), tolerance, tiles=8)
