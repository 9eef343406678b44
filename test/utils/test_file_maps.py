"""Ranges of files are copied, so that they stay as they were."""

import os
import tempfile

import numpy as np
import pytest

from ipuc.utils.file_maps import FileCopies, is_immutable, release_pages


@pytest.mark.parametrize("has_room", [True, False])
def test_copies_are_aligned_and_outlive_their_files(has_room, tmp_path, monkeypatch):
    data = np.random.default_rng(0).integers(256, size=2_000_000, dtype=np.uint8)
    data.tofile(path := tmp_path / "weights")
    if not has_room:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    ranges = [(3, 1_500_001), (7, 10), (11, 1_900_000), (1_700_000, 400_000)]
    with FileCopies() as copies:
        found = [copies.read(path, *each) for each in ranges]
    os.truncate(path, 0)
    for array, (offset, length) in zip(found, ranges, strict=True):
        release_pages(array[:5:-1])
        np.testing.assert_array_equal(array, data[offset : offset + length])
        assert is_immutable(array) and array.ctypes.data % 8 == 0
