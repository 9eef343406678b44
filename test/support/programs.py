"""Reports of small programs of each kind, for tests that hold for all of them."""

from functools import cache

import ipuc

from . import make_model, node, normal
from .decoders import optimum

BATCH, WIDTH, HIDDEN, LAYERS = 8, 64, 128, 4
MICRO_BATCHES = 6
TRAINING = {"loss": "loss", "optimizer": ipuc.Adam(1e-3)}
KINDS = {
    "single": {},
    "sharded": {"ipus": 2},
    "pipelined": {"ipus": 4, "micro_batches": MICRO_BATCHES},
    "with I/O tiles": {"ipus": 2, "micro_batches": MICRO_BATCHES, "io_tiles": 4},
    "tensor-parallel": {"tensor_parallel": 2},
    "replicated": {"replicas": 2, **TRAINING},
    "training pipeline": {"ipus": 4, "micro_batches": MICRO_BATCHES, "replicas": 2, **TRAINING},
    "generating": None,
    "generating on two IPUs": None,
}


def layers():
    """Equal layers, each a module with two of its own, and then a loss."""
    nodes, weights = [], {}
    for n in range(LAYERS):
        own = {
            "up": [node("MatMul", f"x{n} u{n}", f"h{n}"), node("Tanh", f"h{n}", f"t{n}")],
            "down": [node("MatMul", f"t{n} d{n}", f"x{n + 1}")],
        }
        for module, members in own.items():
            for each in members:
                each.name = f"a_model_with_a_long_name/layer{n}/{module}/{each.op_type}"
                scopes = repr(["", f"layer{n}", f"layer{n}.{module}", "call"])
                each.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
            nodes += members
        weights |= {f"u{n}": normal(WIDTH, HIDDEN), f"d{n}": normal(HIDDEN, WIDTH)}
    nodes.append(node("ReduceSumSquare", f"x{LAYERS}", "loss", keepdims=0))
    return make_model(nodes, {"x0": (BATCH, WIDTH)}, weights=weights)


@cache
def report_of(kind):
    if KINDS[kind] is None:
        return ipuc.Generator(optimum(), 24, tiles=16, ipus=1 + ("two" in kind)).report()
    return ipuc.compile(layers(), tiles=32, **KINDS[kind]).report()
