"""`jax.random`. JAX spells its keys' primitives in Threefry's hash, which is one vertex."""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.random import threefry_prng_impl as threefry

from ...dialects.ipu import Tensor
from ...target.dtypes import Shape
from .arrays import KEY
from .translator import Translator, rule


def _joined(high: Tensor, low: Tensor) -> Tensor:
    return high.astype(KEY) << 32 | low.astype(KEY)


def _halves(x: Tensor) -> list[Tensor]:
    return [(x >> 32).astype(np.uint32), x.astype(np.uint32)]


@rule("threefry2x32")
def hash_counters(t: Translator, *words: Tensor) -> list[Tensor]:
    return _halves(_joined(*words[:2]).map("threefry", _joined(*words[2:])))


@rule("iota_2x32_shape")
def counters(t: Translator, *, shape: Shape) -> list[Tensor]:
    return [t.constant(0, np.uint32), t.iota(math.prod(shape)).reshape(*shape)]


@rule("random_wrap")
def wrap(t: Translator, words: Tensor, **_: Any) -> Tensor:
    return _joined(words[..., 0], words[..., 1])


@rule("random_unwrap")
def unwrap(t: Translator, keys: Tensor) -> Tensor:
    return t.stack(_halves(keys), -1)


@rule("random_clone")
def clone(t: Translator, keys: Tensor) -> Tensor:
    return keys


def _for_each(t: Translator, rank: int, function: Callable[..., Any], *operands: Tensor) -> Tensor:
    """Applies a function of one key along the first `rank` axes of the operands."""
    for _ in range(rank):
        function = jax.vmap(function)
    return t.expand(function, *operands)[0]


@rule("random_seed")
def seed(t: Translator, seeds: Tensor, **_: Any) -> Tensor:
    return wrap(t, _for_each(t, seeds.rank, threefry.seed, seeds))


@rule("random_split")
def split(t: Translator, keys: Tensor, *, shape: Shape) -> Tensor:
    return wrap(t, _for_each(t, keys.rank, partial(threefry.split, shape=shape), unwrap(t, keys)))


@rule("random_fold_in")
def fold_in(t: Translator, keys: Tensor, data: Tensor) -> Tensor:
    keys, data = (x.broadcast_to(t.result.shape) for x in (keys, data))
    return wrap(t, _for_each(t, keys.rank, threefry.fold_in, unwrap(t, keys), data))


@rule("random_bits")
def bits(t: Translator, keys: Tensor, *, bit_width: int, shape: Shape) -> Tensor:
    draw = partial(threefry.random_bits, bit_width=bit_width, shape=shape)
    return _for_each(t, keys.rank, draw, unwrap(t, keys))
