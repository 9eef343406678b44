"""Vertex IR that would return what no op wrote there is refused."""

import numpy as np
import pytest

import ipuc
from ipuc.dialects.vertex.overlap import overlapping_pair

from support import RANDOM

VARIABLE = "!vertex.var<4xf32, [g0:2], grid [2] from 0>"
COUNTER = "!vertex.var<i32, [], grid [] from 0>"


def random_range():
    start, count, step = RANDOM.integers((0, 0, 1), (8, 5, 7)).tolist()
    return range(start, start + count * step, step)


@pytest.mark.parametrize("rank", range(4))
def test_pieces_overlap_just_where_an_element_is_written_twice(rank):
    for count in RANDOM.integers(2, 3 + 3 * rank, 300):
        boxes = tuple(tuple(random_range() for _ in range(rank)) for _ in range(count))
        writes = np.zeros((count, *[26] * rank), bool)
        for number, box in enumerate(boxes):
            writes[number, *(slice(r.start, r.stop, r.step) for r in box)] = True
        if (pair := overlapping_pair(boxes)) is None:
            assert writes.sum(0).max() <= 1
        else:
            assert pair[0] != pair[1] and writes[list(pair)].all(0).any()


def test_many_large_pieces_are_told_apart():
    side_by_side = [range(n << 32, n + 1 << 32) for n in range(100)]
    interleaved = [range(n, 1 << 40, 100) for n in range(100)]
    boxes = tuple((rows, columns) for rows in side_by_side for columns in interleaved)
    assert overlapping_pair(boxes) is None
    assert overlapping_pair((*boxes, (range(5, 6), range(203, 204)))) == (3, len(boxes))


def test_a_saved_exchange_with_a_hole_is_refused(tmp_path, monkeypatch):
    (path := tmp_path / "hole.mlir").write_text(f"""
        %x = vertex.input {{tensor = "x", shape = [4]}} : {VARIABLE}
        %y = vertex.exchange %x, %x at [3] : !vertex.var<8xf32, [g0:4], grid [2] from 0>
        vertex.output %y {{tensor = "y"}}""")
    with monkeypatch.context() as lenient:
        lenient.setattr("ipuc.dialects.vertex.ops.overlapping_pair", lambda _: None)
        ipuc.compile(path).save(saved := tmp_path / "hole.ipux")
    for read, file in ((ipuc.compile, path), (ipuc.load, saved)):
        with pytest.raises(ipuc.Error, match="pieces 0 and 1 overlap"):
            read(file)


@pytest.mark.parametrize(
    "successor",
    [
        'vertex.run "popops::Map<neg,float>"(%x) {inplace = 0, addresses = [AT]}',
        "vertex.loop %x {count = 1, addresses = [AT, 256]} {\n"
        f"^body(%i: {COUNTER}, %a: {VARIABLE}):\n"
        f'%b = vertex.run "popops::Map<neg,float>"(%a) {{addresses = [192]}} : {VARIABLE}\n'
        "vertex.yield %b\n}",
    ],
)
def test_a_result_that_could_take_its_operands_place_is_checked_at_its_own(successor, tmp_path):
    text = f"""
        %x = vertex.input {{tensor = "x", shape = [4], addresses = [0]}} : {VARIABLE}
        %k = vertex.constant {{value = dense<4xf32, 7.0>, addresses = [64]}} : {VARIABLE}
        %n = {successor} : {VARIABLE}
        %y = vertex.run "popops::Map<add,float>"(%k, %n) {{addresses = [128]}} : {VARIABLE}
        vertex.output %y {{tensor = "y"}}"""
    (path := tmp_path / "placed.mlir").write_text(text.replace("AT", "64"))
    with pytest.raises(ipuc.Error, match="overlap in tile memory"):
        ipuc.compile(path)
    path.write_text(text.replace("AT", "32"))
    for checked in (False, True):
        found = ipuc.compile(path).run({"x": np.float32([1, 2, 3, 4])}, checked=checked)
        assert found["y"].tolist() == [6, 5, 4, 3]


def test_blocks_that_do_not_advance_cannot_be_padded(tmp_path):
    padded = VARIABLE.replace("g0:2", "g0 step 0 block 6")
    text = f'%x = vertex.input {{tensor = "x", shape = [4]}} : {padded}'
    (path := tmp_path / "padded.mlir").write_text(text)
    with pytest.raises(ipuc.Error, match="axis 0 has a step of 0"):
        ipuc.compile(path)
