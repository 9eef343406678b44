"""Random convolutions, pools and products against onnxruntime. IPUC_SEEDS draws more of them."""

import os

import numpy as np
import pytest

import ipuc

from support import check_model, make_model, node, normal, reference
from support.pools import is_dilated_ceil_average, reference_average

SEEDS = range(int(os.environ.get("IPUC_SEEDS", "25")))
SAME = ("SAME_UPPER", "SAME_LOWER")


def undeclared(model):
    """The output's shape came from ONNX's inference, which errs for some transposed layers."""
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = self.pick(np.float32, np.float16)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def sizes(self, count, low, high):
        return self.random.integers(low, np.add(high, 1), count)

    def array(self, *shape):
        if np.dtype(self.dtype).kind == "f":
            return self.random.standard_normal(shape).astype(self.dtype)
        return self.random.integers(-50, 50, shape).astype(self.dtype)

    def window(self):
        """A field, the kernel's spans, and the attributes."""
        rank = self.pick(1, 2, 2, 3)
        kernel, strides, dilations = (self.sizes(rank, 1, most) for most in (4, 3, 2))
        spans = (kernel - 1) * dilations + 1
        attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
        attributes["auto_pad"] = self.pick("NOTSET", "NOTSET", "VALID", *SAME)
        if attributes["auto_pad"] == "NOTSET":
            attributes["pads"] = self.sizes(2 * rank, 0, np.tile(kernel - 1, 2))
        return spans + self.sizes(rank, 0, (30, 10, 3)[rank - 1]), spans, attributes

    def channels(self):
        """Groups, and the inputs and outputs of each."""
        dense = (self.pick(1, 1, 2, 3), self.pick(1, 3, 8, 17), self.pick(1, 5, 16, 19))
        return self.pick(dense, dense, (self.pick(3, 8, 17), 1, self.pick(1, 1, 2)))

    def check(self, op, operands, attributes, explicit=None, may_be_weight=(1, 2)):
        """`explicit` holds the attributes for onnxruntime, where it departs from the spec."""
        inputs = {f"x{i}": x for i, x in enumerate(operands)}
        names = list(inputs)
        constant = [n for i, n in enumerate(names) if i in may_be_weight and self.pick(0, 1, 1)]
        weights = {name: inputs.pop(name) for name in constant}

        def model(settings):
            plain = {key: np.asarray(value).tolist() for key, value in settings.items()}
            return undeclared(make_model([node(op, names, "y", **plain)], inputs, weights=weights))

        expected = reference(model(explicit or attributes), inputs)
        if is_dilated_ceil_average(attributes):
            expected["y"] = reference_average(operands[0], attributes, expected["y"].shape)
        tiles = self.pick(4, 7, 16, 61, 300, 1472)
        data = sum(x.size for x in [*operands, expected["y"]]) * 4
        tight = ipuc.Target(tiles=tiles, tile_bytes=16_384 + 12 * data // tiles, reserved_bytes=0)
        target = self.pick(tight, tight, ipuc.Target(tiles=tiles))
        share = self.pick(0.6, 0.1, 0.01)
        check_model(model(attributes), inputs, None, expected, target=target, memory_share=share)


def with_explicit_pads(field, spans, attributes):
    """With SAME, onnxruntime rejects or ignores dilation, and pads negatively for long strides."""
    if attributes["auto_pad"] not in SAME:
        return attributes
    strides = attributes["strides"]
    total = ((-(-field // strides) - 1) * strides + spans - field).clip(min=0)
    before = (total + (attributes["auto_pad"] == "SAME_LOWER")) // 2
    return attributes | {"auto_pad": "NOTSET", "pads": [*before, *(total - before)]}


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed):
    draw = Draw([0, seed])
    (field, spans, attributes), (groups, inputs, outputs) = draw.window(), draw.channels()
    attributes["group"] = groups
    x = draw.array(draw.pick(1, 2, 3), groups * inputs, *field)
    weights = draw.array(groups * outputs, inputs, *attributes["kernel_shape"])
    operands = [x, weights, draw.array(groups * outputs)][: draw.pick(2, 3)]
    draw.check("Conv", operands, attributes, with_explicit_pads(field, spans, attributes))


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution(seed):
    draw = Draw([1, seed])
    (field, spans, attributes), (groups, inputs, outputs) = draw.window(), draw.channels()
    strides = attributes["strides"]
    attributes["group"] = groups
    if attributes["auto_pad"] != "VALID" and draw.pick(0, 0, 0, 1):
        attributes.pop("pads", None)
        uncut = (field - 1) * strides + spans
        attributes["output_shape"] = uncut - draw.sizes(len(field), 0, spans - 1)
    elif draw.pick(0, 1):
        attributes["output_padding"] = draw.sizes(len(field), 0, strides - 1)
    x = draw.array(draw.pick(1, 2), groups * inputs, *field)
    weights = draw.array(groups * inputs, outputs, *attributes["kernel_shape"])
    operands = [x, weights, draw.array(groups * outputs)][: draw.pick(2, 3)]
    draw.check("ConvTranspose", operands, attributes)


@pytest.mark.parametrize("mode", SAME)
def test_output_padding_does_not_grow_a_same_transposed_convolution(mode):
    inputs = {"x": normal(1, 2, 5)}
    layer = node("ConvTranspose", "x w", "y", auto_pad=mode, strides=[2], output_padding=[1])
    model = undeclared(make_model([layer, node("Relu", "y", "z")], inputs, w=normal(2, 3, 3)))
    assert check_model(model, inputs, tiles=4).outputs["z"].shape == (1, 3, 10)


@pytest.mark.parametrize("seed", SEEDS)
def test_pool(seed):
    draw = Draw([2, seed])
    field, spans, attributes = draw.window()
    op = draw.pick("MaxPool", "AveragePool", "LpPool")
    if attributes["auto_pad"] == "NOTSET":
        attributes["ceil_mode"] = draw.pick(0, 1)
    if op == "AveragePool":
        attributes["count_include_pad"] = draw.pick(0, 1)
    explicit = with_explicit_pads(field, spans, attributes)
    if np.any(explicit.get("pads", 0) >= np.tile(attributes["kernel_shape"], 2)):
        # onnxruntime takes no pad as large as the kernel.
        attributes["dilations"] = np.ones_like(field)
        explicit = with_explicit_pads(field, attributes["kernel_shape"], attributes)
    x = draw.array(draw.pick(1, 3), draw.pick(1, 5, 16), *field)
    draw.check(op, [x], attributes, explicit)


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul(seed):
    draw = Draw([3, seed])
    draw.dtype = draw.pick(draw.dtype, draw.dtype, draw.dtype, np.int32, np.int64)
    rows, depth, columns = (draw.pick(1, 2, 7, 16, 33, 101) for _ in range(3))
    batch = draw.sizes(draw.pick(0, 1, 2), 2, 4)

    def operand(*matrix):
        leading = [draw.pick(1, n, n) for n in batch][draw.pick(0, 0, 1) :]
        return draw.array(*draw.pick((depth,), *[(*leading, *matrix)] * 4))

    operands = [operand(rows, depth), operand(depth, columns)]
    draw.check("MatMul", operands, {}, may_be_weight=[draw.pick(0, 1)])


@pytest.mark.parametrize("seed", SEEDS)
def test_gemm(seed):
    draw = Draw([4, seed])
    rows, depth, columns = (draw.pick(1, 3, 16, 37, 130) for _ in range(3))
    attributes = {"transA": draw.pick(0, 1), "transB": draw.pick(0, 1)}
    attributes |= {"alpha": draw.pick(1.0, -0.5), "beta": draw.pick(1.0, 0.0, 2.5)}
    a = draw.array(*((depth, rows) if attributes["transA"] else (rows, depth)))
    b = draw.array(*((columns, depth) if attributes["transB"] else (depth, columns)))
    c = draw.array(*draw.pick((), (columns,), (rows, 1), (rows, columns)))
    draw.check("Gemm", [a, b, c][: draw.pick(2, 3)], attributes, may_be_weight=[draw.pick(0, 1), 2])
