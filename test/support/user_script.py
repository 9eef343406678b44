"""A user's script, which `.ci/run` gives to pyright with the wheel installed. It is never run.

Each line that pyright must flag has an ignore comment, and a needless one is an error too.
"""

# pyright: strict, reportUnnecessaryTypeIgnoreComment=true

from pathlib import Path
from typing import assert_type

import numpy as np

import ipuc
import ipuc.backend
import ipuc.eager
import ipuc.ops
import ipuc.popart
import ipuc.tile
from ipuc.backend import prepare
from ipuc.eager import context
from ipuc.ops import matmul
from ipuc.popart import InferenceSession
from ipuc.tile import tile_map


def resolves() -> list[object]:
    imported = [prepare, context, matmul, InferenceSession, tile_map]
    modules = [ipuc.backend.prepare, ipuc.eager.context, ipuc.ops.matmul, ipuc.tile.tile_map]
    return [imported, modules, ipuc.popart.Builder, ipuc.UnsupportedOnTilesError]


def accepts(precision: str, weights: dict[str, float]) -> None:
    assert_type(ipuc.compile("m.onnx"), ipuc.Executable)
    ipuc.compile(model=Path("m.onnx"), target="bow", tiles=np.int64(4), ipus=2, inplace=False)
    ipuc.compile(b"", target=Path("chip.toml"), precision=precision, memory_share=1)
    ipuc.compile("m.onnx", target=ipuc.Target(tiles=4), loss_scaling=np.float32(8))
    ipuc.compile("m.onnx", dims={"batch": 1}, shapes={"x": (1, 3), "y": [2]})
    ipuc.compile("m.onnx", outputs=["a"], host_nodes=("b",), frozen={"c"}, gradients=weights)
    ipuc.compile("m.onnx", frozen=(name for name in weights), gradients=weights.keys())
    ipuc.compile("m.onnx", loss="loss", optimizer=ipuc.SGD(0.01), pipeline=ipuc.pipeline())
    ipuc.compile("m.onnx", optimizer="sgd:0.01", ipus=None, outputs=None, inplace=None, dims=None)


def flags() -> None:
    ipuc.compile("m.onnx", precison="float16")  # pyright: ignore[reportCallIssue]
    ipuc.compile("m.onnx", {"batch": 1})  # pyright: ignore[reportCallIssue]
    ipuc.compile("m.onnx", ipus="2")  # pyright: ignore[reportArgumentType]
    ipuc.compile("m.onnx", tiles=1.5)  # pyright: ignore[reportArgumentType]
    ipuc.compile("m.onnx", outputs="logits")  # pyright: ignore[reportArgumentType]
    ipuc.compile("m.onnx", dims={"batch": "1"})  # pyright: ignore[reportArgumentType]
    ipuc.compile("m.onnx", optimizer=0.01)  # pyright: ignore[reportArgumentType]
    ipuc.compile(3)  # pyright: ignore[reportArgumentType]
    _ = ipuc.tile.tile_mop  # pyright: ignore
    _ = ipuc.compiel  # pyright: ignore
