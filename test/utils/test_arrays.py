"""Weights are copied and kept no more than is needed, and their values stay."""

import mmap

import numpy as np
import pytest

from ipuc.utils.arrays import concatenated
from ipuc.utils.file_maps import map_copy, release_pages


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("order", "CF")
def test_the_parts_of_one_array_are_joined_without_a_copy(order, axis):
    whole = np.arange(36).reshape(6, 6).copy(order)
    joined = concatenated(np.split(whole, [1, 4], axis), axis)
    np.testing.assert_array_equal(joined, whole)
    assert np.shares_memory(joined, whole)


@pytest.mark.parametrize("columns", [(2, 0, 4), (0, 4), (0, 0), (0, 2)])
def test_other_parts_are_joined_in_one_piece_of_memory(columns):
    whole = np.arange(36).reshape(6, 6)
    parts = [whole[:, start : start + 2] for start in columns]
    joined = concatenated(parts, 1)
    np.testing.assert_array_equal(joined, np.concatenate(parts, 1))
    assert joined.flags.c_contiguous


def test_released_pages_keep_their_data(tmp_path):
    data = np.arange(10_000, dtype=np.int32)
    data.tofile(path := tmp_path / "weights")
    private = mmap.mmap(-1, data.nbytes, access=mmap.ACCESS_COPY)
    private[:] = data.tobytes()
    for source in (map_copy(path), private, data.tobytes()):
        array = np.frombuffer(source, np.int32)
        release_pages(array[:1500:-1])
        np.testing.assert_array_equal(array, data)
