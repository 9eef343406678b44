"""The report's figures are those of the program that runs: here, watched in tile memory."""

import numpy as np
import onnx.parser
import pytest

import ipuc
from ipuc.dialects import vertex
from ipuc.report.text import summary
from ipuc.runtime.checked.run import CheckedRun
from ipuc.runtime.checked.tile_memory import TileMemory

from support import make_model, node, normal


class Watcher:
    """Notes each write to tile memory, and what each exchange leaves there."""

    def __init__(self, monkeypatch, tiles):
        self.top = np.zeros(tiles, int)
        self.live, self.in_step = {}, {}
        self.peak = self.exchanged = 0
        store, poison = TileMemory.store_blocks, TileMemory.poison

        def watched_store(memory, layout, address, blocks):
            store(memory, layout, address, blocks)
            size = -(-memory.load_blocks(layout, address).nbytes // layout.tile_count // 8) * 8
            np.maximum.at(self.top, layout.tile_numbers, address + size)
            key = (layout.tile_span, address)
            self.live[key] = self.in_step[key] = size * layout.tile_count

        def watched_poison(memory, layout, address):
            poison(memory, layout, address)
            self.live.pop((layout.tile_span, address), None)

        def watched_execute(run, op, dying):
            self.in_step = dict(self.live)
            original.__get__(run)(op, dying)
            self.peak = max(self.peak, sum(self.in_step.values()))
            if isinstance(op, vertex.ExchangeOp):
                held = run.memory.load_blocks(op.result.type.data, op.addresses.data[0])
                # The data has no zeros, which are the fill, and no NaN, which is the padding.
                self.exchanged += np.count_nonzero(held[~np.isnan(held)]) * held.itemsize

        original = vars(CheckedRun)["_execute"]
        monkeypatch.setattr(TileMemory, "store_blocks", watched_store)
        monkeypatch.setattr(TileMemory, "poison", watched_poison)
        monkeypatch.setattr(CheckedRun, "_execute", watched_execute)


@pytest.mark.parametrize("tiles", [7, 100, 1472])
def test_peak_and_exchanged_bytes(monkeypatch, tiles):
    x = normal(2, 19, 23, 21)
    nodes = [
        node("Conv", "x w b", "c", pads=[1, 1, 1, 1], strides=[2, 1]),
        node("Tanh", "c", "t"),
        node("MaxPool", "t", "p", kernel_shape=[3, 3], strides=[2, 2]),
        node("Concat", "p p", "j", axis=1),
        node("Flatten", "j", "f"),
        node("MatMul", "f v", "y"),
    ]
    model = make_model(nodes, {"x": x}, w=normal(24, 19, 3, 3), b=normal(24), v=normal(2400, 37))
    executable = ipuc.compile(model, tiles=tiles)
    watcher = Watcher(monkeypatch, tiles)
    executable.run({"x": x}, checked=True)

    report = executable.report()
    assert report["memory"]["bytes_by_tile"] == list(
        watcher.top + report["target"]["reserved_bytes"]
    )
    assert report["memory"]["peak_tile_bytes"] == max(report["memory"]["bytes_by_tile"])
    assert report["memory"]["peak_total_bytes"] == watcher.peak
    assert report["work"]["exchanged_bytes"] == watcher.exchanged


@pytest.mark.parametrize(
    ("dtype", "partials", "peak"),
    [(np.float32, "float32", 16), (np.float16, "float32", 32), (np.float16, "float16", 64)],
)
def test_share_of_the_peak_rate_and_cycles_by_op(dtype, partials, peak):
    nodes = [
        node("MatMul", ["x", "w"], "a", name="first"),
        node("Relu", ["a"], "b", name="relu"),
        node("MatMul", ["b", "w"], "y", name="second"),
    ]
    x, w = normal(512, 64).astype(dtype), normal(64, 64).astype(dtype)
    model = make_model(nodes, {"x": x}, w=w)
    report = ipuc.compile(model, tiles=4, partials=partials).report()
    total, share = report["cycles"]["total"], report["work"]["peak_share"]
    assert share == pytest.approx(2 * 512 * 64 * 64 / (peak * 4 * total))
    assert 0.2 < share < 1
    assert [(op["op"], op["nodes"]) for op in report["ops"]] == [("MatMul", 2), ("Relu", 1)]
    assert sum(op["cycles"] for op in report["ops"]) == total


def test_the_rates_say_that_a_loop_of_unknown_length_is_charged_once():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    g (float[2] x, int64 n) => (float[2] y) {
        [turns] y = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] u) {
            d = Identity(c)  u = Neg(v)
        }>
    }""")
    report = ipuc.compile(model, tiles=2).report()
    assert report["uncounted_loops"] == ["turns"]
    assert "if each loop of unknown length runs once" in summary(report)
