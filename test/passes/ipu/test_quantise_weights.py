"""`weight_bits`, against the formula of docs/guides/quantised.md in numpy."""

import copy

import ml_dtypes
import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.codelets.packed_product import PackedProduct
from ipuc.dialects.ipu import GraphBuilder

from support import assert_same, check_model, make_model, node, normal, reference

BITS = pytest.mark.parametrize("bits", [4, 8])


def rounded(weights, bits=4, axis=-1):
    """The weights that the codes stand for."""
    rows, zero = np.moveaxis(weights, axis, -1), 2 ** (bits - 1)
    result = np.empty(rows.shape, np.float32)
    for start in range(0, rows.shape[-1], 32):
        block = rows[..., start : start + 32].astype(np.float32)
        largest = np.take_along_axis(block, np.abs(block).argmax(-1)[..., None], -1)
        scale = (largest / -zero).astype(weights.dtype).astype(np.float32)
        steps = np.clip(np.rint(block / np.where(scale, scale, 1)), -zero, zero - 1)
        result[..., start : start + 32] = steps * scale
    return np.moveaxis(result, -1, axis)


def check(nodes, inputs, weights, axes, bits=4, outputs=None, tolerance=None, **options):
    """Compares with onnxruntime, for which each weight in `axes` is rounded along its axis."""
    stored = np.float16 if options.get("precision") else np.float32
    after = {name: rounded(weights[name].astype(stored), bits, a) for name, a in axes.items()}
    expected = reference(make_model(nodes, inputs, outputs, weights=weights | after), inputs)
    model = make_model(nodes, inputs, outputs, weights=weights)
    options = {"tiles": 8, "weight_bits": bits} | options
    return check_model(model, inputs, tolerance, expected, **options)


def stored_bytes(executable):
    return executable.report()["memory"]["always_live_bytes"]


@BITS
@pytest.mark.parametrize("precision", [{}, {"precision": "float16"}], ids=str)
@pytest.mark.parametrize(
    ("x", "w", "operands"),
    [
        ((1, 256), (256, 70), "x w"),
        ((2, 19, 100), (100, 37), "x w"),
        ((32,), (32, 9), "x w"),
        ((3, 2, 64), (3, 64, 20), "x w"),
        ((2, 1, 5, 64), (3, 64, 20), "x w"),
        ((2, 96, 3), (50, 96), "w x"),
    ],
    ids=str,
)
def test_products(x, w, operands, precision, bits):
    nodes, axes = [node("MatMul", operands, "y")], {"w": -2 if operands == "x w" else -1}
    tolerance = 2e-3 if precision else None
    inputs, weights = {"x": normal(*x)}, {"w": normal(*w)}
    executable = check(nodes, inputs, weights, axes, bits, tolerance=tolerance, **precision)
    assert "PackedProduct" in executable.ir("vertex")
    assert "Unpack" not in executable.ir("vertex")


def test_bfloat16():
    x, w = (normal(*shape, dtype=ml_dtypes.bfloat16) for shape in ((3, 64), (64, 40)))
    y = (x.astype(np.float32) @ rounded(w.astype(np.float32), axis=0)).astype(x.dtype)
    model = make_model([node("MatMul", "x w", "y")], {"x": x}, w=w)
    executable = check_model(model, {"x": x}, expected={"y": y}, weight_bits=4, tiles=8)
    assert "PackedProduct" in executable.ir("vertex")


def test_blocks_of_zeros_and_an_infinite_activation():
    x, w = normal(2, 64), normal(64, 12)
    w[32:, 3], x[1, 5] = 0, np.inf
    check([node("MatMul", "x w", "y")], {"x": x}, {"w": w}, {"w": 0})


def test_many_rows_take_turns():
    nodes, inputs, weights = (
        [node("MatMul", "x w", "y")],
        {"x": normal(301, 64)},
        {"w": normal(64, 40)},
    )
    executable = check(nodes, inputs, weights, {"w": 0}, memory_share=0.01)
    assert max(each["plan"]["serial"] for each in executable.report()["nodes"] if each["plan"]) > 1


def test_a_convolution():
    inputs, weights = {"x": normal(1, 64, 5, 5)}, {"w": normal(7, 64, 3, 3)}
    check([node("Conv", "x w", "y")], inputs, weights, {"w": 1})


def test_experts_that_a_gather_chooses():
    nodes = [node("Gather", "w ids", "chosen"), node("MatMul", "x chosen", "y")]
    inputs = {"x": normal(2, 1, 64), "ids": np.array([4, 1])}
    executable = check(nodes, inputs, {"w": normal(5, 64, 48)}, {"w": 1})
    assert "Unpack" not in executable.ir("vertex")


def language_model():
    nodes = [
        node("Gather", "table ids", "rows"),
        node("MatMul", "rows a", "p"),
        node("MatMul", "rows b", "q"),
        node("Mul", "p q", "h"),
        node("Gemm", "h table", "y", transB=1),
    ]
    weights = {"table": normal(800, 128), "a": normal(128, 128) / 9, "b": normal(128, 128) / 9}
    return nodes, {"ids": np.array([799, 3, -2])}, weights, {"table": 1, "a": 0, "b": 0}


@BITS
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": "float16", "half_partials": ["MatMul_p"]},
        {"ipus": 2},
        {"remote_weights": True, "memory_share": 0.005},
    ],
    ids=str,
)
def test_a_tied_table_with_other_options_and_after_saving(options, bits, tmp_path):
    nodes, inputs, weights, axes = language_model()
    tolerance = 4e-3 if "precision" in options else None
    executable = check(nodes, inputs, weights, axes, bits, tolerance=tolerance, **options)
    packed = sum(w.size for w in weights.values()) * (bits + 1) / 8
    copies = 0.1 if "remote_weights" in options else options.get("ipus", 1)
    assert stored_bytes(executable) <= 1.1 * copies * packed
    executable.save(tmp_path / "m.ipux")
    loaded = ipuc.load(tmp_path / "m.ipux")
    assert stored_bytes(loaded) == stored_bytes(executable)
    for checked in (False, True):
        assert_same(loaded.run(inputs, checked=checked), executable.run(inputs), tolerance)


def test_a_gather_reads_tied_codes_where_they_lie():
    nodes, inputs, weights, axes = language_model()
    report = check(nodes, inputs, weights, axes).report()
    assert sum(each["exchanged_bytes"] for each in report["nodes"]) < weights["table"].size / 2


@pytest.mark.parametrize("second", [("a", "b"), ("a",)], ids=["alike", "unlike"])
def test_entry_points_share_the_codes(second):
    weights, entries = {"a": normal(256, 200), "b": normal(256, 120)}, []
    for name, rows, used in (("step", 1, weights), ("chunk", 32, second)):
        entries.append(ModuleOp([], sym_name=StringAttr(name)))
        graph = GraphBuilder(InsertPoint.at_end(entries[-1].body.block))
        x = graph.input("x", (rows, 256))
        for each in used:
            graph.output(each, x @ graph.constant(weights[each]))
    executable = ipuc.compile(ModuleOp(entries), weight_bits=4, tiles=16)
    assert stored_bytes(executable) <= 1.1 * 256 * 320 * 5 / 8
    for name, rows, used in (("step", 1, weights), ("chunk", 32, second)):
        x = normal(rows, 256)
        expected = {each: x @ rounded(weights[each], axis=0) for each in used}
        for checked in (False, True):
            assert_same(executable.entry(name).run({"x": x}, checked), expected)


ANGLES = np.outer(np.arange(64), 0.9 ** np.arange(64)).astype(np.float32)
NO_WEIGHTS = {
    "integers": np.arange(4096, dtype=np.float32).reshape(64, 64) - 7,
    "mask": np.triu(np.full((64, 64), -np.inf, np.float32), 1) + np.float32(0.5),
    "averages": np.tril(1 / np.arange(1, 65, dtype=np.float32)[:, None] + 0 * ANGLES),
    "band": np.triu(np.tril(np.cos(ANGLES + 1), 2), -2),
    "sines": np.sin(ANGLES),
    "cosines": np.cos(ANGLES),
}


@pytest.mark.parametrize("name", NO_WEIGHTS)
def test_constants_that_are_no_weights_stay_as_they_are(name):
    nodes = [node("Gather", "w ids", "rows"), node("MatMul", "x w", "y")]
    inputs = {"ids": np.array([63, 9]), "x": np.abs(normal(2, 64))}
    with pytest.warns(ipuc.CompileWarning, match="weight_bits .* has no effect"):
        check(nodes, inputs, {"w": NO_WEIGHTS[name]}, {}, outputs="rows y")


def test_a_table_of_factors_and_a_weight_that_is_added_stay_as_they_are():
    nodes = [
        node("Gather", "factors ids", "rows"),
        node("Mul", "x rows", "turned"),
        node("MatMul", "turned w", "h"),
        node("MatMul", "h v", "g"),
        node("Add", "g v", "y"),
    ]
    inputs = {"ids": np.arange(64)[::-1].copy(), "x": normal(64, 64)}
    weights = {"factors": 1.2 * np.cos(ANGLES), "w": normal(64, 64), "v": normal(64, 64)}
    check(nodes, inputs, weights, {"w": 0})


@pytest.mark.parametrize("bits", [3, 16, "4", True])
def test_other_widths_are_refused(bits):
    model = make_model([node("Relu", "x", "y")], {"x": normal(2)})
    with pytest.raises(ipuc.InvalidInputError, match="weight_bits"):
        ipuc.compile(model, weight_bits=bits)


def test_the_fast_run_widens_once(monkeypatch):
    calls, body = [], PackedProduct._widened
    monkeypatch.setattr(PackedProduct, "_widened", lambda *given: calls.append(1) or body(*given))
    inputs = {"x": normal(2, 64)}
    executable = check([node("MatMul", "x w", "y")], inputs, {"w": normal(64, 8)}, {"w": 0})
    before = len(calls)
    executable.run(inputs)
    assert len(calls) == before > 0


def test_an_adapter_trains_on_a_quantised_base():
    torch = pytest.importorskip("torch")

    class Adapted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lora, self.base = torch.nn.Linear(64, 64), torch.nn.Linear(64, 96)

        def forward(self, x):
            return {"loss": self.base(x + self.lora(x)).square().mean()}

    module, x = Adapted(), torch.from_numpy(normal(5, 64))
    options = {"loss": "loss", "optimizer": ipuc.SGD(0.5), "trained": ["lora.*"], "tiles": 8}
    executable = ipuc.compile(module, example_inputs=(x,), weight_bits=4, **options)
    expected = copy.deepcopy(module)
    expected.base.weight.data = torch.from_numpy(rounded(module.base.weight.detach().numpy()))
    for checked in (False, True):
        expected.zero_grad()
        expected(x)["loss"].backward()
        torch.optim.SGD(expected.lora.parameters(), 0.5).step()
        executable.run({"x": x.numpy()}, checked=checked)
        found = {"w": executable.weights()["lora.weight"]}
        assert_same(found, {"w": expected.lora.weight.detach().numpy()})


def test_a_wide_layer_without_data_takes_at_most_three_times_the_cycles_of_float16():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(4096, 4096, device="meta")
    options = {"example_inputs": (torch.zeros(1, 4096),), "precision": "float16"}
    half, packed = (ipuc.compile(layer, weight_bits=bits, **options) for bits in (None, 4))
    assert packed.report()["cycles"]["total"] <= 3 * half.report()["cycles"]["total"]
    assert stored_bytes(packed) <= 0.3 * stored_bytes(half)
