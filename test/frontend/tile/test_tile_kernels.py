"""Custom vertices, shared compute sets and the cycle counter."""

import runpy

import numpy as np
import pytest

import ipuc
from ipuc import ops, tile
from ipuc.codelets.custom import BODIES

from support import ROOT
from support.vertices import NUMBERS, mapped, vertex

qr = runpy.run_path(str(ROOT / "examples" / "householder_qr.py"))["qr"]
every_way = pytest.mark.parametrize(
    "way", [{}, {"checked": True}, {"backend": "cpu"}], ids=["fast", "checked", "cpu"]
)
X = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
LAUNCH, READ = 38, 45
SLOW, QUICK = vertex(lambda x: x + 1, 1000), vertex(lambda x: x * 2, 300)


@every_way
@pytest.mark.parametrize("shape", [(8, 8), (9, 5), (4, 6)])
def test_qr_agrees_with_lapack(way, shape):
    a = np.random.default_rng(0).standard_normal(shape, np.float32)
    for found, expected in zip(ipuc.jit(qr, **way)(a), np.linalg.qr(a, "complete"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_qr_reflects_q_and_r_together():
    lines = ipuc.jit(qr).ir(np.eye(4, dtype=np.float32)).splitlines()
    assert sum("joins = true" in line and "Reflect<float>" in line for line in lines) == 3


@tile.declare_ipu_tile_primitive(
    "Spread<{x}>", body=lambda x, *, bias, times: (x + bias, np.tile(x, times), x.sum())
)
def spread_p(x, *, times):
    outputs = {"x": x, "copies": ((times * x.size,), x.dtype), "sum": ((), x.dtype)}
    return outputs, {"bias": np.arange(x.size, dtype=x.dtype)}, {"room": ((5000,), "f4")}, x.size


@every_way
def test_outputs_constants_and_attributes(way):
    results = ipuc.jit(mapped(spread_p, times=2), **way)(X)
    for found, expected in zip(results, (X + np.arange(4), np.tile(X, 2), X.sum(1)), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_temporaries_take_memory():
    report = ipuc.jit(mapped(spread_p, (0, 1, 2), times=1)).report(X)
    assert report["memory"]["peak_tile_bytes"] > report["target"]["reserved_bytes"] + 20_000


@every_way
def test_a_vertex_without_inputs(way):
    ones = tile.create_ipu_tile_primitive(
        f"ones{next(NUMBERS)}", "Ones", [], {"y": ((2,), "i4")}, body=lambda: np.ones(2, "i4")
    )
    found = ipuc.jit(lambda: tile.tile_map(ones, tiles=(4, 1, 2)), **way)()
    np.testing.assert_array_equal(found, np.ones((3, 2)))


@every_way
def test_a_body_sees_only_real_shards(way):
    inverse = vertex(np.linalg.inv)
    x = np.eye(2, dtype=np.float32) * X[:, :1, None]
    np.testing.assert_allclose(ipuc.jit(mapped(inverse), **way)(x), np.linalg.inv(x))


@every_way
@pytest.mark.parametrize(
    "body", [lambda x: np.cumsum(x, axis=0), lambda x: x - x.mean(), lambda x: x[::-1]]
)
def test_a_batched_body_is_kept_to_its_tile(way, body):
    for x in (X, np.arange(22, dtype=np.float32).reshape(11, 2)):
        found = ipuc.jit(mapped(vertex(body, batched=True), range(len(x))), **way)(x)
        np.testing.assert_array_equal(found, [body(row[None])[0] for row in x])


def test_a_batched_body_gets_few_calls():
    calls, x = [], np.ones((64, 4), np.float32)
    double = vertex(lambda x: calls.append(len(x)) or x + x, batched=True)
    np.testing.assert_array_equal(ipuc.jit(mapped(double, range(64)))(x), x + x)
    assert len(calls) < 10


def test_the_checked_run_refuses_mixing_that_the_fast_run_would_miss():
    peak = vertex(lambda x: x / x.max(), batched=True)
    with pytest.raises(ipuc.Error, match="mixes the rows"):
        ipuc.jit(mapped(peak, range(9)), checked=True)(np.float32([2, 1, *[2] * 7])[:, None])


@every_way
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x[9], "raised IndexError"),
        (lambda x: x.fill(0), "read-only"),
        (lambda x: x[:1], r"shape \(4,\), but returned float32 of shape \(1,\)"),
        (lambda x: x.astype(float), "but returned float64"),
        (lambda x: (x, x), "1 outputs, but returned 2"),
        (lambda x: None, "returned a NoneType"),
    ],
)
def test_a_faulty_body_is_named(way, body, message):
    with pytest.raises(ipuc.Error, match=f"Mine<float>.*{message}"):
        ipuc.jit(mapped(vertex(body)), **way)(X)


def test_ir_names_the_body(tmp_path, monkeypatch):
    path = tmp_path / "program.mlir"
    path.write_text(ipuc.jit(mapped(spread_p, times=2)).ir(X))
    np.testing.assert_array_equal(ipuc.compile(path).run({"arg0": X})["result2"], X.sum(1))
    monkeypatch.delitem(BODIES, "spread")
    with pytest.raises(ipuc.Error, match="'spread' has no body in this process"):
        ipuc.compile(path).run({"arg0": X})


def test_bad_declarations():
    with pytest.raises(KeyError, match="already declared"):
        tile.create_ipu_tile_primitive(SLOW.name, "Mine", ["x"], {"y": 0}, body=abs)
    with pytest.raises(ValueError, match="index of an input"):
        vertex(abs, outputs={"y": 1})
    with pytest.raises(ValueError, match="must end in _p"):
        tile.declare_ipu_tile_primitive("Mine", body=abs)(lambda x: None)
    with pytest.raises(ValueError, match="must keep its input's type"):
        mapped(vertex(abs, outputs={"x": ((2,), "f4")}))(X)
    with pytest.raises(TypeError, match="attribute 'table'"):
        mapped(SLOW, table={})(X)


@pytest.mark.parametrize(
    ("tiles", "barrier", "cycles"),
    [
        ((3, 4, 5), False, 2 * (LAUNCH + 1000)),
        ((3, 4, 5), True, 4 * LAUNCH + 2600),
        ((2, 4, 5), False, 4 * LAUNCH + 2600),
    ],
)
def test_vertices_on_disjoint_tiles_overlap(tiles, barrier, cycles):
    def both(x, y):
        x = tile.tile_map(SLOW, mapped(SLOW, (0, 1, 2))(x))
        x = tile.tile_data_barrier(x) if barrier else x
        return x, tile.tile_map(QUICK, mapped(QUICK, tiles)(y))

    function = ipuc.jit(both, checked=True)
    np.testing.assert_array_equal(function(X, X), [X + 2, X * 4])
    report = function.report()
    assert report["cycles"]["compute"] == cycles
    assert sum(node["cycles"] for node in report["nodes"]) == report["cycles"]["total"]


@pytest.mark.parametrize("checked", [False, True])
def test_the_counter_follows_the_run(checked):
    huge = vertex(lambda x: x, 2**32)

    def timed(x, turns):
        x, first = tile.ipu_cycle_count(tile.tile_put_sharded(x, (0, 1, 2)))
        x, second = tile.ipu_cycle_count(tile.tile_map(huge, x))
        x = ops.repeat(turns, lambda x: tile.tile_map(SLOW, x), (x,))[0]
        return first, second, tile.ipu_cycle_count(x)[1]

    function = ipuc.jit(timed, checked=checked)
    (first, second, two), (*_, three), (*_, five) = (
        [np.asarray(words) @ [1, 2**32] for words in function(X, np.int32(turns))]
        for turns in (2, 3, 5)
    )
    assert list(second - first) == [2**32 + LAUNCH + READ] * 3
    assert (three - two > LAUNCH + 1000).all() and (five - three == 2 * (three - two)).all()


@pytest.mark.parametrize("checked", [False, True])
def test_the_last_reading_is_the_reported_total(checked):
    def timed(x):
        x = tile.tile_put_sharded(x, (0, 1, 2))
        x = tile.fori_loop(0, 4, lambda index, x: tile.tile_map(SLOW, x), x)
        return tile.ipu_cycle_count(x)[1]

    function = ipuc.jit(timed, checked=checked)
    assert np.asarray(function(X))[0, 0] == function.report()["cycles"]["total"] > 4000
