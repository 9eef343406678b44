"""Every op takes empty tensors, on the tiles and on the host."""

import numpy as np
import onnx
import pytest

import ipuc
from ipuc import backend

from support import assert_same, check_model, normal, reference
from support.backend_suite import cases, expected_failures
from support.host import run_on_host

pytestmark = pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")


def emptied(case):
    """A case's model and inputs with no batch, and the shapes that ONNX infers for its outputs.

    It is None if the op has no such form.
    """
    inputs = case.data_sets[0][0]
    if not inputs or not all(isinstance(x, np.ndarray | np.generic) for x in inputs):
        return None
    if not inputs[0].ndim or not case.model.graph.input[0].type.HasField("tensor_type"):
        return None
    first, model = inputs[0], onnx.ModelProto.FromString(case.model.SerializeToString())
    feeds = {}
    for info, x in zip(list(model.graph.input), inputs, strict=True):
        if x is first or (
            x.shape[:1] == first.shape[:1] and (x.ndim > 1 or x.shape == first.shape)
        ):
            feeds[info.name] = x = x[:0]
            element = info.type.tensor_type.elem_type
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, x.shape))
        else:
            model.graph.input.remove(info)
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), info.name))
    for info in model.graph.output:
        info.ClearField("type")
    try:
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None
    return model, feeds, inferred.graph.output


NO_BATCH = {"AffineGrid", "ArgMax", "ArgMin", "Gather", "LSTM", "Pad", "Resize", "RoiAlign", "Scan"}
"""In these ops' cases, the first axis cannot be emptied alone. The tables below have them."""


def test_every_op_takes_an_empty_batch():
    """ONNX's inference gives the shapes, since onnxruntime refuses or crashes on some of these."""
    seen = set()
    for name, case in cases().items():
        if case.model is None or len(case.model.graph.node) > 1 or name in expected_failures():
            continue
        op = case.model.graph.node[0].op_type
        if op in seen or op in NO_BATCH or (found := emptied(case)) is None:
            continue
        seen.add(op)
        model, feeds, outputs = found
        compiled = backend.prepare(model, tiles=4).run(feeds, checked=True)
        on_host = run_on_host(model, feeds.values())
        for info, first, second in zip(outputs, compiled, on_host, strict=True):
            dims = info.type.tensor_type.shape.dim
            if dims and all(dim.HasField("dim_value") for dim in dims):
                assert first.shape == tuple(dim.dim_value for dim in dims), name
            np.testing.assert_equal(first, second, err_msg=name)
    assert len(seen) > 170


AFTER_A_FILTER = [
    "y = Flatten(x)",
    "y = Flatten<axis = 3>(x)",
    "s = Constant<value_ints = [-1, 4]>() y = Reshape(x, s)",
    "k = Shape<end = 1>(x) y, z = TopK<axis = 0>(x, k)",
    "k = Constant<value_ints = [2]>() y, z = TopK(x, k)",
    *(
        f'p = Constant<value_ints = [0, 0, 1, 1, 0, 0, 2, 0]>() y = Pad<mode = "{mode}">(x, p)'
        for mode in ("reflect", "edge")
    ),
    "p = Constant<value_ints = [1, 0, 0, 0, 1, 0, 0, 1]>() y = Pad(x, p)",
    "g = Transpose<perm = [0, 2, 3, 1]>(x) y = GridSample(x, g)",
    "q, y, z = DynamicQuantizeLinear(x)",
    "y = ReduceMean(x) z = ReduceMax(x)",
    "y = ArgMax<axis = 1>(x) z = ArgMin<axis = 2>(x)",
    "i = Constant<value_ints = [1]>() y = Gather<axis = 1>(x, i)",
    's = Constant<value_floats = [1.0, 1.0, 2.0, 0.7]>() y = Resize<mode = "linear">(x, , s)',
    "s = Constant<value_ints = [-1, 4]>() r = Reshape(x, s) a = ArgMax<axis = 1, keepdims = 0>(r) "
    "y = RoiAlign(all, r, a)",
    "s = Constant<value_ints = [-1, 4]>() r = Reshape(x, s) a = ArgMax<axis = 1, keepdims = 0>(r) "
    'y = NegativeLogLikelihoodLoss<reduction = "sum">(r, a)',
    "s = Constant<value_ints = [-1, 2, 3]>() t = Reshape(x, s) n = Shape<end = 1>(t) "
    "f = Constant<value_ints = [1, 2, 2]>() size = Concat<axis = 0>(n, f) y = AffineGrid(t, size)",
    "s = Constant<value_ints = [-1, 2, 3]>() t = Reshape(x, s) "
    "n = Constant<value_ints = [1, 4, 3]>() w = Expand(one, n) "
    "m = Constant<value_ints = [1, 4, 1]>() r = Expand(one, m) "
    "y, z = LSTM<hidden_size = 1>(t, w, r)",
]
BEYOND_ONNXRUNTIME = {
    "s = Constant<value_ints = [0, -1]>() y = Reshape(x, s)": (0, 24),
    'p = Constant<value_ints = [0, 0, 0, 1, 0, 0, 0, 0]>() y = Pad<mode = "wrap">(x, p)': (
        0,
        2,
        3,
        5,
    ),
    "a = ArgMax<axis = 1, keepdims = 0>(x) "
    'y = SoftmaxCrossEntropyLoss<reduction = "sum">(x, a)': (),
    "y = Scan<num_scan_inputs = 1, body = b (r) => (n) { n = Neg(r) }>(x)": (0, 2, 3, 4),
}
"""Bodies that onnxruntime refuses, each with the shape of the zeros that it gives."""


@pytest.mark.parametrize("body", [*AFTER_A_FILTER, *BEYOND_ONNXRUNTIME])
def test_a_filter_may_keep_nothing(body):
    def model_with(start):
        outputs = "y, z" if " z " in body else "y"
        return onnx.parser.parse_model(
            f"""<ir_version: 10, opset_import: ["": 21]>
            g (float[2,2,3,4] all, bool[2] keep) => ({outputs})
            <int64[1] zero = {{0}}, float one = {{1}}> {{ {start} {body} }}"""
        )

    feeds = {"all": normal(2, 2, 3, 4), "keep": np.zeros(2, bool)}
    on_host = model_with("x = Compress<axis = 0>(all, keep)")
    if body in BEYOND_ONNXRUNTIME:
        expected = {"y": np.zeros(BEYOND_ONNXRUNTIME[body], np.float32)}
    else:
        expected = reference(on_host, feeds)
    assert_same(ipuc.compile(on_host, tiles=4).run(feeds), expected)
    check_model(model_with("x = Slice(all, zero, zero)"), feeds, expected=expected, tiles=4)
