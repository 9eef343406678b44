"""The verdict, the code that it counts, and the rates that count what a user would wait for."""

from dataclasses import replace

import pytest

import ipuc
from ipuc import ops
from ipuc.report.text import summary
from ipuc.report.timeline import trace

from support import make_model, node, normal


def layers(count, width=64, batch=8):
    nodes = []
    for n in range(count):
        nodes += [node("MatMul", f"x{n} w{n}", f"a{n}"), node("Tanh", f"a{n}", f"x{n + 1}")]
    weights = {f"w{n}": normal(width, width) for n in range(count)}
    return make_model(nodes, {"x0": (batch, width)}, weights=weights)


def report_of(model, **options):
    try:
        return ipuc.compile(model, **options).report()
    except ipuc.OutOfMemoryError as error:
        return error.report


def test_the_verdict_has_three_steps():
    model, chip = make_model([node("Relu", "x", "y")], {"x": (400, 1000)}), ipuc.Target(tiles=4)
    peak = report_of(model, target=chip)["memory"]["peak_tile_bytes"]
    for room, verdict, words in [
        (2 * peak, "fits", "memory  fits"),
        (peak, "tight", "a real chip may overflow"),
        (peak - 8, "overflows", "4 tiles are over, by up to 8 bytes"),
    ]:
        report = report_of(model, target=replace(chip, tile_bytes=room))
        assert (report["memory"]["verdict"], report["memory"]["fits"]) == (verdict, room >= peak)
        assert words in summary(report)


def test_vertex_code_is_paid_once_and_the_rest_for_each_step():
    few, many = (report_of(layers(count), tiles=4)["memory"] for count in (4, 8))
    assert few["code_bytes"] == sum(few["code"].values())
    assert few["code"]["vertex_code"] == many["code"]["vertex_code"] >= 1600 + 250
    for kind in ("vertex_state", "control_code"):
        assert many["code"][kind] == pytest.approx(2 * few["code"][kind], rel=0.2)


def test_the_body_of_a_loop_counts_once():
    def code(count):
        repeated = ipuc.jit(lambda x: ops.repeat(count, lambda y: ops.tanh(y @ y), x))
        return repeated.compile(normal(8, 8)).report()["memory"]["code_bytes"]

    assert code(3) == code(300)


def test_remote_weights_bind_the_rate():
    report = report_of(layers(2, width=1024), remote_weights=True)
    time, loads = report["time"], report["host_transfers"]["remote_loads"]
    seconds = 2 * 4 * 1024**2 / 5.5e9 + loads["copies"] * 8.81e-6
    assert time["remote_memory_seconds"] == pytest.approx(seconds)
    assert time["samples_per_second_with_transfers"] < 8 / seconds < time["samples_per_second"]
    assert "bound by the remote memory" in summary(report)


def test_the_headline_says_when_work_is_on_the_host():
    partly = summary(report_of(layers(1), host_nodes=["Tanh_x1"]))
    assert "on the chip, without the 1 node on the host" in partly
    wholly = report_of(layers(1), host_nodes=["MatMul_a0", "Tanh_x1"])
    assert wholly["time"]["samples_per_second_with_transfers"] is None
    assert "time    unknown" in summary(wholly) and "0.0 us" not in summary(wholly)


def test_a_trace_covers_the_run_and_a_pipeline_s_turns():
    report = report_of(layers(4), ipus=2, micro_batches=5, tiles=4)
    events = [event for event in trace(report)["traceEvents"] if event["ph"] == "X"]
    steps = [event for event in events if event["cat"] != "pipeline"]
    latency = report["time"]["latency_seconds"] * 1e6
    assert sum(event["dur"] for event in steps) == pytest.approx(latency)
    assert max(event["ts"] + event["dur"] for event in events) == pytest.approx(latency)
    assert {event["pid"] for event in events if event not in steps} == {0, 1}
    assert sum(each["turns"] for each in report["pipeline"]) == 5 + 2 - 1
