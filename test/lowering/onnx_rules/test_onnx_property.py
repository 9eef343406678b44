"""Chains of random ops, large enough to span many tiles unevenly, agree with onnxruntime.

IPUC_SEEDS=500 runs a longer search. A failure prints its model.
"""

import math
import os
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import ipuc

from support import assert_same, make_model, node, reference

SEEDS = int(os.environ.get("IPUC_SEEDS", "60"))
LARGEST = 150_000
TYPES = ("float32", "float16", "int64", "int32", "int8", "uint8", "bool")


class Value(NamedTuple):
    name: str
    array: np.ndarray
    exact: bool
    """Free of rounding differences, so that an op may compare, sort or truncate it."""

    @property
    def shape(self):
        return list(self.array.shape)

    @property
    def rank(self):
        return self.array.ndim

    @property
    def dtype(self):
        return self.array.dtype


class Unsuitable(Exception):
    """The op that was drawn does not apply to this value."""


def need(condition):
    if not condition:
        raise Unsuitable


class Chain:
    """A growing model. onnxruntime computes each node as it is added."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick(11, 12, 13, 14, 17, 18, 19, 21, 22)
        self.nodes, self.inputs, self.weights = [], {}, {}
        shape = [self.between(1, 9) for _ in range(self.pick(1, 2, 3, 3, 4, 4, 4, 5))]
        while math.prod(shape) < 4000:
            axis = self.between(0, len(shape) - 1)
            shape[axis] += self.between(1, 2 * shape[axis])
        dtype = self.pick(*TYPES) if self.chance(0.4) else "float32"
        self.values = [self.given(self.data(shape, dtype), constant=False)]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def each(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def chance(self, share=0.5):
        return self.random.random() < share

    def axis(self, x):
        need(x.rank)
        return self.between(-x.rank, x.rank - 1)

    def axes(self, x):
        need(x.rank)
        chosen = self.random.permutation(x.rank)[: self.between(1, min(x.rank, 2))]
        return [int(axis) - self.pick(0, x.rank) for axis in chosen]

    def data(self, shape, dtype, scale=1.0):
        need(math.prod(shape) <= LARGEST)
        if (kind := np.dtype(dtype).kind) == "f":
            return np.asarray(scale * self.random.standard_normal(shape), dtype)
        low, high = {"b": (0, 2), "u": (0, 20), "i": (-9, 10)}[kind]
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def given(self, array, constant=None):
        name = f"given{len(self.inputs) + len(self.weights)}"
        constant = self.chance() if constant is None else constant
        (self.weights if constant else self.inputs)[name] = array = np.asarray(array)
        return Value(name, array, True)

    def like(self, x, shape, scale=1.0):
        return self.given(self.data(shape, x.dtype, scale))

    def integers(self, values):
        return self.given(np.array(values, np.int64), constant=True)

    def indices(self, shape, extent):
        return self.given(self.random.integers(-extent, extent, shape))

    def partner(self, x):
        """An earlier value that broadcasts to `x`, or a new one."""
        earlier = [y for y in self.values if y.dtype == x.dtype and y is not x and spreads(y, x)]
        if earlier and self.chance(0.7):
            return self.pick(*earlier)
        return self.like(x, [self.pick(1, n) for n in x.shape[self.between(0, x.rank) :]])

    def add(self, op, *operands, exact=True, results=1, **attributes):
        present = [x for x in operands if x is not None]
        names = [f"v{len(self.nodes)}_{i}" for i in range(results)]
        new = node(op, [x.name if x else "" for x in operands], names, **attributes)
        formal = (schema := onnx.defs.get_schema(op, self.opset)).inputs
        allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
        for i, x in enumerate(operands):
            types = allowed.get(formal[min(i, len(formal) - 1)].type_str)
            need(not (x and types) or f"tensor({x.dtype})".replace("float32", "float") in types)
        feeds = {x.name: x.array for x in present}
        arrays = reference(make_model([new], feeds, opset=self.opset), feeds)
        for array in arrays.values():
            need(0 < array.size <= LARGEST and np.abs(array.astype(float)).max() < 1e4)
        self.nodes.append(new)
        exact = (exact or present[0].dtype.kind != "f") and all(x.exact for x in present)
        self.values += [Value(name, array, exact) for name, array in arrays.items()]
        return self.values[-1]

    def add_with_list(self, op, x, key, values, input_since, **attributes):
        """For a list that was an attribute until it became an input."""
        if self.opset < input_since:
            return self.add(op, x, **{key: values}, **attributes)
        return self.add(op, x, self.integers(values), **attributes)

    def grow(self, count):
        while len(self.nodes) < count:
            x = self.values[-1] if self.chance(0.7) else self.pick(*self.values)
            try:
                if x.array.size > 200 or self.chance(0.2):
                    self.pick(*DRAWERS)(self, x)
            except (Unsuitable, NoKernel):
                continue

    def finish(self):
        """The model, its inputs and its outputs: what no node reads, and some that one does."""
        read = {name for each in self.nodes for name in each.input}
        outputs = {x.name: x.array for x in self.values if x.name not in read or self.chance(0.15)}
        inputs = {n: x for n, x in self.inputs.items() if n in read or n in outputs}
        weights = {n: x for n, x in self.weights.items() if n in read}
        return make_model(self.nodes, inputs, list(outputs), self.opset, weights), inputs, outputs


def spreads(y, x):
    pairs = zip(y.shape[::-1], x.shape[::-1], strict=False)
    return y.rank <= x.rank and all(a in (1, b) for a, b in pairs)


def resized(x, axis, extent):
    shape = x.shape
    shape[axis] = extent
    return shape


DRAWERS = []


def drawer(function):
    DRAWERS.append(function)
    return function


@drawer
def unary(c, x):
    op = c.pick("Relu", "Abs", "Neg", "Not", "Identity", "Floor", "Round", "Sign")
    need(x.exact or op not in ("Floor", "Round", "Sign"))
    c.add(op, x)


@drawer
def smooth(c, x):
    need(x.dtype.kind == "f" and np.abs(x.array).max() < 20)
    ops = "Tanh Sigmoid Erf Softplus Softsign Elu Selu LeakyRelu HardSigmoid Sin Atan"
    c.add(c.pick(*ops.split()), x, exact=False)


@drawer
@drawer
def binary(c, x):
    op = c.pick("Add", "Sub", "Mul", "Max", "Min", "Xor", "Or")
    c.add(op, *c.pick(list, reversed)([x, c.partner(x)]), exact=op in ("Max", "Min"))


@drawer
def divide(c, x):
    need(x.dtype.kind != "b")
    shape = [c.pick(1, n) for n in x.shape]
    divisor = c.random.choice([1, 2, 3, 7] if x.dtype.kind == "u" else [-3, -2, 2, 7], shape)
    op = "Div" if x.dtype.kind == "f" else c.pick("Div", "Mod")
    c.add(op, x, c.given(divisor.astype(x.dtype)), exact=False)


@drawer
def select(c, x):
    y = c.partner(x)
    if x.exact and y.exact:
        condition = c.add(c.pick("Less", "Greater", "Equal"), x, y)
    else:
        condition = c.given(c.data([c.pick(1, n) for n in x.shape], bool))
    c.add("Where", condition, x, y)


@drawer
def clip(c, x):
    c.add("Clip", x, *(c.given(np.array(v, x.dtype)) if c.chance(0.7) else None for v in (0, 2)))


@drawer
def cast(c, x):
    to = np.dtype(c.pick("float32", "float32", *TYPES))
    need(x.exact and np.abs(x.array.astype(float)).max() < 127)
    need(to.kind != "u" or x.dtype.kind != "f" or x.array.min() >= 0)
    c.add("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(to))


@drawer
def transpose(c, x):
    need(x.rank)
    c.add("Transpose", x, perm=c.random.permutation(x.rank).tolist())


@drawer
def reshape(c, x):
    shape, rest = [], x.array.size
    for _ in range(c.between(0, 3)):
        shape.append(c.pick(*(n for n in range(1, 60) if rest % n == 0)))
        rest //= shape[-1]
    shape.insert(c.between(0, len(shape)), -1)
    c.add("Reshape", x, c.integers(shape))


@drawer
def expand(c, x):
    need(x.rank < 5)
    x = c.add_with_list("Unsqueeze", x, "axes", [c.between(-x.rank - 1, x.rank)], 13)
    c.add("Expand", x, c.integers([c.between(1, 5) if n == 1 else 1 for n in x.shape]))


@drawer
def tile(c, x):
    c.add("Tile", x, c.integers([c.pick(1, 1, 2, 3) for _ in x.shape]))


@drawer
def slice_(c, x):
    rows = []
    for axis in c.axes(x):
        n, step = x.shape[axis], c.pick(1, 1, 2, 3, -1, -1, -2, -5)
        low = c.pick(c.between(0, n // 3), c.between(0, n // 3) - n, -(2**63))
        high = c.pick(c.between(2 * n // 3, n + 2), -1, 2**40)
        rows.append((low, high, axis, step) if step > 0 else (high, low, axis, step))
    c.add("Slice", x, *map(c.integers, zip(*rows, strict=True)))


@drawer
def reverse(c, x):
    axes = c.axes(x)
    starts, ends = [-1] * len(axes), [-(2**63)] * len(axes)
    c.add("Slice", x, *map(c.integers, (starts, ends, axes, starts)))


@drawer
def shuffle(c, x):
    n = x.shape[axis := c.axis(x) % x.rank]
    groups = c.pick(*(k for k in range(1, n + 1) if n % k == 0))
    y = c.add("Reshape", x, c.integers([math.prod(x.shape[:axis]), groups, n // groups, -1]))
    c.add("Reshape", c.add("Transpose", y, perm=[0, 2, 1, 3]), c.integers(x.shape))


@drawer
def split(c, x):
    need((n := x.shape[axis := c.axis(x)]) > 1)
    first = c.between(1, n - 1)
    c.add_with_list("Split", x, "split", [first, n - first], 13, axis=axis, results=2)


@drawer
def pad(c, x):
    need(x.rank)
    mode = c.pick("constant", "edge", "reflect")
    pads = [c.pick(0, c.between(0, min(n - 1, 4))) for n in x.shape * 2]
    if mode == "constant":
        pads = [c.pick(p, p, -1) if n > 2 else p for p, n in zip(pads, x.shape * 2, strict=True)]
    fill = c.like(x, []) if c.chance() else None
    c.add("Pad", x, c.integers(pads), fill, mode=mode)


@drawer
def concat(c, x):
    axis = c.axis(x)
    parts = [c.pick(x, c.like(x, resized(x, axis, c.between(0, 7)))) for _ in range(2)]
    parts.insert(c.between(0, 2), x)
    c.add("Concat", *parts, axis=axis)


@drawer
def reduce(c, x):
    op = "Reduce" + c.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "LogSumExp", "SumSquare")
    need(x.dtype.kind == "f" or op in ("ReduceSum", "ReduceMax", "ReduceMin"))
    options = {"keepdims": c.between(0, 1), "exact": op in ("ReduceMax", "ReduceMin")}
    c.add_with_list(op, x, "axes", c.axes(x), 13 if op == "ReduceSum" else 18, **options)


@drawer
def arg_extreme(c, x):
    need(x.exact)
    last = {"select_last_index": c.between(0, 1)} if c.opset >= 12 else {}
    c.add(c.pick("ArgMax", "ArgMin"), x, axis=c.axis(x), keepdims=c.between(0, 1), **last)


@drawer
def softmax(c, x):
    need(np.abs(x.array.astype(float)).max() < 20)
    c.add(c.pick("Softmax", "LogSoftmax"), x, axis=c.axis(x), exact=False)


@drawer
def normalise(c, x):
    need(x.rank > 2 and x.dtype == np.float32 and np.abs(x.array).max() < 20)
    op = c.pick("Layer" if c.opset >= 17 else "Batch", "Instance", "Batch")
    attributes = {"axis": c.axis(x)} if op == "Layer" else {}
    shape = x.shape[attributes["axis"] :] if attributes else x.shape[1:2]
    operands = [c.like(x, shape), c.like(x, shape)]
    if op == "Batch":
        operands += [c.like(x, shape), c.given(np.abs(c.data(shape, x.dtype)))]
    c.add(f"{op}Normalization", x, *operands, epsilon=0.1, exact=False, **attributes)


@drawer
def matmul(c, x):
    need(x.rank)
    batch = [c.pick(1, n) for n in x.shape[c.between(0, x.rank) : -2]]
    if x.rank == 1 or c.chance():
        n = x.shape[-1]
        shape = [*batch, n, c.between(1, 40)] if c.chance(0.9) else [n]
        c.add("MatMul", x, c.like(x, shape, n**-0.5), exact=False)
    else:
        n = x.shape[-2]
        c.add("MatMul", c.like(x, [*batch, c.between(1, 40), n], n**-0.5), x, exact=False)


@drawer
def gemm(c, x):
    need(x.dtype.kind == "f")
    x = c.add("Flatten", x, axis=c.between(0, x.rank))
    flip_a, flip_b, columns = c.between(0, 1), c.between(0, 1), c.between(1, 30)
    n = x.shape[1 - flip_a]
    weights = c.like(x, [columns, n] if flip_b else [n, columns], n**-0.5)
    bias = c.like(x, c.pick([], [columns], [x.shape[flip_a], 1]))
    c.add("Gemm", x, weights, bias, transA=flip_a, transB=flip_b, alpha=0.5, beta=2.0, exact=False)


def window(c, x):
    need(3 <= x.rank <= 5 and x.dtype.kind == "f")
    kernel = [c.between(1, min(n, 4)) for n in x.shape[2:]]
    pads = [c.between(0, k - 1) for k in kernel * 2]
    return {"kernel_shape": kernel, "pads": pads, "strides": c.each(len(kernel), 1, 3)}


@drawer
@drawer
def conv(c, x):
    attributes = window(c, x)
    kernel, channels = attributes["kernel_shape"], x.shape[1]
    group = c.pick(1, c.pick(*(n for n in range(1, channels + 1) if channels % n == 0)))
    features = group * c.between(1, 12 if group == 1 else 3)
    pairs = zip(x.shape[2:], kernel, strict=True)
    attributes["dilations"] = [c.between(1, 2) if n >= 2 * k else 1 for n, k in pairs]
    op, shape = "Conv", [features, channels // group, *kernel]
    if c.chance(0.3):
        op, shape = "ConvTranspose", [channels, features // group, *kernel]
        attributes["output_padding"] = [c.between(0, s - 1) for s in attributes["strides"]]
    weights = c.like(x, shape, (features / math.prod(shape)) ** 0.5)
    bias = c.like(x, [features]) if c.chance() else None
    c.add(op, x, weights, bias, group=group, exact=False, **attributes)


@drawer
def pool(c, x):
    attributes = window(c, x)
    if c.chance():
        # Older shape inference keeps a last window that onnxruntime drops.
        c.add("MaxPool", x, ceil_mode=c.between(0, c.opset >= 22), **attributes)
    elif c.chance(0.8):
        c.add("AveragePool", x, count_include_pad=c.between(0, 1), exact=False, **attributes)
    else:
        c.add(c.pick("GlobalAveragePool", "GlobalMaxPool"), x, exact=False)


@drawer
def gather(c, x):
    axis = c.axis(x)
    indices = c.indices(c.each(c.between(0, 2), 1, 7), x.shape[axis])
    c.add("Gather", x, indices, axis=axis)


@drawer
def gather_elements(c, x):
    axis = c.axis(x)
    indices = c.indices(resized(x, axis, c.between(1, 9)), x.shape[axis])
    c.add("GatherElements", x, indices, axis=axis)


def places(c, x):
    """Distinct index tuples into the leading axes."""
    need(x.rank)
    leading = x.shape[: c.between(1, x.rank)]
    flat = c.random.permutation(math.prod(leading))[: c.between(1, 50)]
    return c.given(np.stack(np.unravel_index(flat, leading), -1))


@drawer
def gather_nd(c, x):
    c.add("GatherND", x, places(c, x))


@drawer
def scatter_nd(c, x):
    count, depth = (indices := places(c, x)).shape
    c.add("ScatterND", x, indices, c.like(x, [count, *x.shape[depth:]]))


@drawer
def scatter_elements(c, x):
    n = x.shape[axis := c.axis(x)]
    count = c.between(1, min(n, 9))
    if c.opset >= 18 and x.dtype.itemsize > 2 and c.chance():
        indices = c.indices(resized(x, axis, count), n)
        extra = {"reduction": c.pick("add", "mul", "max", "min"), "exact": False}
    else:
        order = c.random.random(x.shape).argsort(axis)
        indices, extra = c.given(order.take(range(count), axis)), {}
    c.add("ScatterElements", x, indices, c.like(x, indices.shape), axis=axis, **extra)


@drawer
def top_k(c, x):
    need(x.exact)
    count = c.integers([c.between(1, x.shape[axis := c.axis(x)])])
    c.add("TopK", x, count, axis=axis, largest=c.between(0, 1), results=2)


@drawer
def cumulative_sum(c, x):
    need(x.dtype != np.float16)
    flags = {"exclusive": c.between(0, 1), "reverse": c.between(0, 1)}
    c.add("CumSum", x, c.integers(c.axis(x)), exact=False, **flags)


@drawer
def resize(c, x):
    need(x.rank == 4 and x.dtype == np.float32 and c.opset >= 13)
    scales = [1, 1, *(c.pick(0.5, 1, 2, 4) if n > 3 and n % 2 == 0 else 2 for n in x.shape[2:])]
    mode = c.pick("nearest", "linear", "cubic")
    transform = {"coordinate_transformation_mode": c.pick("half_pixel", "asymmetric")}
    scales = c.given(np.float32(scales), constant=True)
    c.add("Resize", x, None, scales, mode=mode, exact=mode == "nearest", **transform)


@drawer
def triangle(c, x):
    need(x.rank > 1 and c.opset >= 14)
    c.add("Trilu", x, c.given(np.int64(c.between(-5, 5))), upper=c.between(0, 1))


@drawer
def einsum(c, x):
    need(x.rank and c.opset >= 12 and x.dtype != np.float16)
    extents = dict(zip("abcdefghij", x.shape, strict=False))
    left, extents["z"] = "".join(extents), c.between(1, 9)
    right = "".join(a for a in c.random.permutation(list(extents)) if c.chance()) or "z"
    kept = "".join(a for a in c.random.permutation(sorted({*left, *right})) if c.chance(0.8))
    other = c.like(x, [extents[a] for a in right], 0.3)
    c.add("Einsum", x, other, equation=f"{left},{right}->{kept}", exact=False)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_chain_agrees_with_onnxruntime(seed):
    chain = Chain(seed)
    chain.grow(chain.between(4, 10))
    model, inputs, expected = chain.finish()
    tiles = chain.pick(None, None, 37, 101, 600)
    print(f"opset {chain.opset}, tiles {tiles}", onnx.printer.to_text(model.graph)[:4000])
    executable = ipuc.compile(model, tiles=tiles, host_fallback=False)
    for checked in (True, False):
        found = executable.run(inputs, checked=checked)
        for name, wanted in expected.items():
            tolerance = 1e-4 if wanted.dtype == np.float32 else None
            assert_same({name: found[name]}, {name: wanted}, tolerance)
