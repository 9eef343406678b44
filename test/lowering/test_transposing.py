"""Tensors are not transposed by messages of one element where there is a faster way."""

import re

import numpy as np
import pytest

from support import check_model, make_model, node, normal


def tied(rows, ids):
    inputs = {"ids": np.array([ids])}
    nodes = [
        node("Gather", "table ids", "x"),
        node("Transpose", "table", "head"),
        node("MatMul", "x head", "y"),
    ]
    return make_model(nodes, inputs, table=normal(rows, 48)), inputs


@pytest.mark.parametrize("ids", [[-1], [1000, 0, 517, 0, -3]], ids=len)
def test_a_tied_table_is_stored_once_and_never_moves(ids):
    lines = check_model(*tied(1001, ids), tiles=16).ir("vertex").splitlines()
    (stored,) = [line for line in lines if "vertex.constant" in line]
    name = stored.split()[0]
    readers = [line for line in lines if line != stored and re.search(rf"{name}\b", line)]
    assert len(readers) == 2
    assert all("vertex.run" in line for line in readers)


def test_many_rows_of_a_tied_table():
    check_model(*tied(301, range(0, 300, 3)), tiles=16)


def test_a_large_operand_is_transposed_on_the_tiles():
    inputs = {"q": normal(3, 50, 61, dtype=np.float16), "k": normal(3, 203, 61, dtype=np.float16)}
    nodes = [
        node("Relu", "k", "r"),
        node("Transpose", "r", "t", perm=[0, 2, 1]),
        node("MatMul", "q t", "y"),
    ]
    executable = check_model(make_model(nodes, inputs), inputs, tiles=8)
    assert "popops::Transpose<half>" in executable.ir("vertex")
