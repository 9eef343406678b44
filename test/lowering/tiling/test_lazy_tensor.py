"""Random graphs against numpy. Views, pads and concats wait for an exchange, in any order."""

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.dialects.ipu import GraphBuilder

from support import assert_same

LARGEST = 20_000


class RandomGraph:
    """Each step takes a tensor and its value in numpy, and returns the next such pair."""

    def __init__(self, seed, dtype):
        self.random, self.dtype = np.random.default_rng(seed), dtype
        self.module = ModuleOp([])
        self.builder = GraphBuilder(InsertPoint.at_end(self.module.body.block))
        self.inputs, self.expected = {}, {}

    def numbers(self, low, high, count):
        return self.random.integers(low, high, count).tolist()

    def axis(self, array):
        return int(self.random.integers(array.ndim))

    def feed(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return self.builder.input(name, array.shape, array.dtype), array

    def leaf(self, shape):
        array = self.random.integers(-4, 5, shape).astype(self.dtype)
        if self.inputs and self.random.random() < 0.3:
            return self.builder.constant(array), array
        return self.feed(array)

    def reshape(self, x, array):
        shape = []
        for _ in range(self.random.integers(3)):
            rest = array.size // int(np.prod(shape))
            shape.append(int(self.random.choice(np.flatnonzero(rest % np.arange(1, 13) == 0) + 1)))
        return x.reshape(*shape, -1), array.reshape(*shape, -1)

    def transpose(self, x, array):
        perm = self.random.permutation(array.ndim).tolist()
        return x.transpose(*perm), array.transpose(perm)

    def cut(self, x, array):
        key = tuple(
            slice(int(self.random.integers(n // 3 + 1)), n - n // 5, *self.numbers(1, 3, 1))
            for n in array.shape
        )
        return x[key], array[key]

    def flip(self, x, array):
        axis = self.axis(array)
        return x.flip([axis]), np.flip(array, axis)

    def broadcast(self, x, array):
        shape = (2, *(3 if n == 1 else n for n in array.shape))
        return x.broadcast_to(shape), np.broadcast_to(array, shape)

    def pad(self, x, array):
        before, after = self.numbers(0, 3, array.ndim), self.numbers(0, 2, array.ndim)
        strides = self.numbers(1, self.random.choice([2, 3]), array.ndim)
        (fill,) = self.numbers(0, 2, 1)
        axes = zip(before, array.shape, strides, strict=True)
        key = tuple(slice(low, low + (n - 1) * step + 1, step) for low, n, step in axes)
        shape = [cut.stop + high for cut, high in zip(key, after, strict=True)]
        padded = np.full(shape, fill, array.dtype)
        padded[key] = array
        return self.builder.pad(x, before, after, fill, strides), padded

    def concat(self, x, array):
        axis, shape = self.axis(array), list(array.shape)
        (shape[axis],) = self.numbers(1, 4, 1)
        parts = [(x, array), self.leaf(shape), self.flip(x, array)]
        tensors, arrays = zip(*(parts[i] for i in self.numbers(0, 3, 3)), strict=True)
        return self.builder.concat(tensors, axis), np.concatenate(arrays, axis)

    def unary(self, x, array):
        return 3 - x, 3 - array

    def binary(self, x, array):
        shape = [n if self.random.random() < 0.6 else 1 for n in array.shape][self.axis(array) :]
        y, other = self.leaf(shape) if self.random.random() < 0.7 else self.flip(x, array)
        if self.random.random() < 0.5:
            return y - x, other - array
        return x.map("max", y), np.maximum(array, other)

    def reduce(self, x, array):
        axes = tuple({self.axis(array), self.axis(array)})
        keep = len(axes) == array.ndim or self.random.random() < 0.5
        name, ufunc = [("add", np.add), ("max", np.maximum), ("min", np.minimum)][
            self.random.integers(3)
        ]
        return x.reduce(name, axes, keep), ufunc.reduce(array, axes, array.dtype, keepdims=keep)

    def gather(self, x, array):
        axis = self.axis(array)
        shape = self.numbers(1, 5, self.random.integers(1, 3))
        indices, values = self.feed(
            self.random.integers(-array.shape[axis], array.shape[axis], shape)
        )
        return self.builder.gather(x, indices, axis), np.take(array, values, axis)

    STEPS = (reshape, transpose, cut, flip, broadcast, pad, concat, unary, binary, reduce, gather)

    def grow(self, steps):
        x, array = self.leaf(self.numbers(1, 14, self.random.integers(1, 4)))
        for step in range(steps):
            choices = self.STEPS if array.size < LARGEST and array.ndim < 5 else self.STEPS[:4]
            x, array = choices[self.random.integers(len(choices))](self, x, array)
            if step == steps - 1 or self.random.random() < 0.15:
                self.builder.output(f"y{step}", x)
                self.expected[f"y{step}"] = array.copy()


@pytest.mark.parametrize("tiles", [3, 1472])
@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph_equals_numpy(seed, tiles):
    graph = RandomGraph(seed, np.float32 if seed % 3 else np.int32)
    graph.grow(8)
    executable = ipuc.compile(graph.module, tiles=tiles)
    inputs = {name: array.copy() for name, array in graph.inputs.items()}
    for checked in (False, False, True, True):
        outputs = executable.run(inputs, checked=checked)
        assert_same(outputs, graph.expected, tolerance=0)
        # The caller owns the results, so this must reach no input and no later run.
        for output in outputs.values():
            output[...] = 99
        assert_same(inputs, graph.inputs, tolerance=0)
