"""A recipe gives what numpy gives, and is computed only when its elements are asked for."""

import numpy as np
import pytest

from ipuc.dialects.blobs import Absent, Blob
from ipuc.dialects.types import Spec
from ipuc.dialects.views import Broadcast, Flip, Reshape, Slice, Transpose
from ipuc.errors import InvalidInputError
from ipuc.target.dtypes import FLOAT16, FLOAT32

W = np.random.default_rng(0).normal(size=(600, 500)).astype(np.float32)
S = np.linspace(1, 2, 500, dtype=np.float32)
T = Transpose((1, 0))


def scaled(w, function=np.multiply):
    return Blob.map(function, FLOAT32, w, Blob.of(S))


RECIPES = {
    "cast": (lambda w: w.astype(FLOAT16), lambda w: w.astype(np.float16)),
    "scale": (scaled, lambda w: w * S),
    "slice": (
        lambda w: scaled(w).view(T, Slice((3, 5), (480, 590), (1, 1))),
        lambda w: (w * S).T[3:480, 5:590],
    ),
    "strides": (
        lambda w: scaled(w).view(
            Flip((0,)), Reshape((300, 1000)), Slice((1, 0), (300, 999), (2, 3))
        ),
        lambda w: (w * S)[::-1].reshape(300, 1000)[1::2, :999:3],
    ),
    "join": (
        lambda w: scaled(Blob.join([w, scaled(w)], -2)).astype(FLOAT16),
        lambda w: (np.concatenate([w, w * S]) * S).astype(np.float16),
    ),
    "joined casts": (
        lambda w: Blob.join([x.astype(FLOAT16) for x in (w, scaled(w))], 1),
        lambda w: np.concatenate([w, w * S], 1).astype(np.float16),
    ),
    "repeats": (
        lambda w: w.view(Broadcast((3, 600, 500)), Transpose((1, 0, 2))).astype(FLOAT16),
        lambda w: np.stack([w] * 3, 1).astype(np.float16),
    ),
}
DATA = {
    "plain": W,
    "too large for float16": W * 1e5,
    "whole in float16": np.rint(W) + np.float32(1e-10),
    "not finite": np.where(W > 3, np.inf, np.where(W < -3, np.nan, W)),
}


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("case", RECIPES)
def test_elements_and_statistics_are_those_of_numpy(case, data):
    recipe, formula = RECIPES[case]
    with np.errstate(over="ignore"):
        blob, expected = recipe(Blob.of(DATA[data])), formula(DATA[data])
    finite = expected[np.isfinite(expected)].astype(np.float64)
    facts = finite.min(), finite.max(), finite.size == expected.size, (finite % 1 == 0).all()
    assert blob.statistics == facts
    for part in blob.parts(0):
        np.testing.assert_array_equal(blob.read(part), expected[part], strict=True)
    np.testing.assert_array_equal(blob.array, expected, strict=True)


def test_repeats_are_stored_once():
    blob = RECIPES["repeats"][0](Blob.of(W))
    assert blob.stored_size == W.size and blob.array.strides[1] == 0


def test_comparing_computes_nothing():
    calls = []

    def multiply(*operands):
        calls.append(operands)
        return np.multiply(*operands)

    other = W.copy()
    other[-1, -1] += 1
    a, b, c = (scaled(Blob.of(w), multiply).view(T).astype(FLOAT16) for w in (W, W.copy(), other))
    assert a == b != c and len({a, b, c}) == 2 and not calls
    assert a.array is a.array and len(calls) == 1


def test_a_long_recipe_takes_linear_time():
    blob = Blob.of(S.repeat(10))
    for _ in range(2000):
        blob = Blob.map(np.maximum, FLOAT32, blob, blob)
    np.testing.assert_array_equal(blob.array, S.repeat(10))


def test_a_later_change_to_the_array_does_not_show():
    own = W.copy()
    blob = Blob.of(np.broadcast_to(own, (2, 600, 500))).astype(FLOAT16)
    own[:] = 0
    np.testing.assert_array_equal(blob.array[1], W.astype(np.float16))


def test_recipes_compose_without_data():
    first, second = (Absent(Spec(W.shape, FLOAT32), name) for name in "ab")
    assert first != second and scaled(first) == scaled(first) != scaled(second)
    joined = Blob.join([Blob.of(W), scaled(second)], 0).astype(FLOAT16)
    assert joined.spec == ((1200, 500), FLOAT16) and not joined.has_data
    with pytest.raises(InvalidInputError, match="constant 'b' is needed, and is missing"):
        _ = joined.array
