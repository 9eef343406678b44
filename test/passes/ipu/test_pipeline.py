"""`micro_batches`, crossed with other features, against the plain program on one IPU."""

from functools import partial

import numpy as np
import pytest

import ipuc
from ipuc.dialects import vertex

from support import RANDOM, assert_same, ipus_by_node, make_model, node, normal, reference

BATCH, WIDTH = 16, 12


def pick(*choices):
    return choices[RANDOM.integers(len(choices))]


def network(layers=4, training=False):
    """Residual layers with a shared mask, a tied weight and, for training, noise and statistics."""
    nodes, weights, x = [], {}, "x"
    for n in range(layers):
        weights |= {f"w{n % 3}": normal(WIDTH, WIDTH) / 4, f"b{n}": normal(WIDTH)}
        nodes += [node("Gemm", f"{x} w{n % 3} b{n}", f"g{n}"), node("Tanh", f"g{n}", f"t{n}")]
        if training and n % 2:
            nodes.append(node("Dropout", f"t{n} rate on", f"d{n}"))
        elif training:
            weights |= {
                f"{k}{n}": 1 + normal(WIDTH) ** 2 for k in ("scale", "shift", "mean", "var")
            }
            operands = f"t{n} scale{n} shift{n} mean{n} var{n}"
            nodes.append(node("BatchNormalization", operands, f"d{n} m{n} v{n}", training_mode=1))
        nodes += [
            node("Mul", [nodes[-1].output[0], "mask"], f"k{n}"),
            node("Add", f"k{n} {x}", f"y{n}"),
        ]
        x = f"y{n}"
    nodes += [node("Sub", f"{x} target", "e"), node("Mul", "e e", "s")]
    nodes.append(node("ReduceMean", "s", "loss", keepdims=0))
    weights |= {"rate": np.float32(0.25), "on": np.array(True)} if training else {}
    inputs = dict.fromkeys(("x", "mask", "target"), (BATCH, WIDTH))
    return make_model(nodes, inputs, f"loss y0 {x}", weights=weights)


def data(*leading):
    return {name: normal(*leading, BATCH, WIDTH) for name in ("x", "mask", "target")}


def one_by_one(run, inputs, axis=0):
    count = inputs["x"].shape[axis]
    each = [run({name: x.take(n, axis) for name, x in inputs.items()}) for n in range(count)]
    return {name: np.stack([outputs[name] for outputs in each], axis) for name in each[0]}


@pytest.mark.parametrize("io_tiles", [0, 1])
@pytest.mark.parametrize(("ipus", "count"), [(1, 3), (2, 1), (3, 2), (4, 7)])
def test_inference(ipus, count, io_tiles):
    model, inputs = network(), data(count)
    exe = ipuc.compile(model, ipus=ipus, micro_batches=count, io_tiles=io_tiles, tiles=4)
    assert (exe.inputs["x"].shape, exe.outputs["loss"].shape) == ((count, BATCH, WIDTH), (count,))
    expected = one_by_one(lambda each: reference(model, each), inputs)
    for how in ({}, {"checked": True}, {"engine": "native"}):
        assert_same(exe.run(inputs, **how), expected)
    with pytest.raises(ipuc.InvalidInputError, match=rf"shape \[{count}, 16, 12\]"):
        exe.run(data(count + 1))


@pytest.mark.parametrize("seed", range(24))
def test_training_equals_accumulation_on_one_ipu(seed, tmp_path):
    model, count, replicas = network(training=True), pick(1, 2, 5), pick(1, 2, 2, 5)
    clip = {"clip_norm": pick([], [(None, 0.5)], [(["w*"], 0.3), (None, 0.4)])}
    optimizer = pick(
        ipuc.SGD(0.02, 0.9, **clip),
        ipuc.Adam(0.01, epsilon=1e-3, **clip),
        ipuc.Lamb(0.01, epsilon=1e-3, **clip),
        ipuc.RMSProp(0.002, epsilon=1e-2, tensorflow=True, **clip),
    )
    shared = {"loss": "loss", "optimizer": optimizer, "replicas": replicas, "seed": seed}
    shared |= {"gradients": pick([], ["b1"]), "loss_scaling": pick(1, 8), "frozen": ["rate"]}
    shared |= {"accumulation_reduction": pick("mean", "sum"), "tiles": 4}
    shared |= {"dynamic_loss_scaling": pick(None, None, 100)}
    plain = ipuc.compile(model, accumulation=count, **shared)
    recompute, is_pipelined = bool(seed % 2), seed % 3 > 0
    shared |= pick({"ipus": pick(1, 2, 3, 4)}, {"cut": ["Gemm_g1", "Tanh_t2"]})
    shared |= {"shard_optimizer": replicas > 1 and pick(True, True, False)}
    shared |= {"remote_optimizer": pick(True, False), "tensor_parallel": pick(1, 1, 2)}
    if is_pipelined:
        shared |= {"micro_batches": count, "io_tiles": pick(0, 1)}
    exe = ipuc.compile(
        model, accumulation=1 if is_pipelined else count, recompute=recompute, **shared
    )
    assert bool(exe.report()["recomputed_nodes"]) == recompute
    for _ in range(3):
        inputs, how = data(*exe.replica_axis, count), pick({}, {"checked": True})
        run, axis = partial(exe.run, **how), len(exe.replica_axis)
        found = run(inputs) if is_pipelined else one_by_one(run, inputs, axis)
        assert_same(found, one_by_one(plain.run, inputs, axis), 1e-4)
        exe.save(tmp_path / "m.ipux")
        exe = pick(exe, ipuc.load(tmp_path / "m.ipux"))
    assert_same(exe.weights(), plain.weights(), 1e-4)
    state, expected = exe.optimizer_state(), plain.optimizer_state()
    moments = [name for name in state if state[name].ndim and "___before___" not in name]
    assert moments
    assert_same({name: state[name] for name in moments}, {n: expected[n] for n in moments}, 1e-3)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_gradient_that_no_input_decides_counts_for_each_micro_batch(reduction):
    nodes = [node("ReduceSumSquare", "w", "a", keepdims=0), node("ReduceSum", "x", "b", keepdims=0)]
    model = make_model([*nodes, node("Add", "a b", "loss")], {"x": (3,)}, w=(w := normal(3)))
    options = {"loss": "loss", "optimizer": ipuc.SGD(0.01), "accumulation_reduction": reduction}
    exe = ipuc.compile(model, micro_batches=4, tiles=2, **options)
    exe.run({"x": normal(4, 3)})
    assert_same(exe.weights(), {"w": w - 0.01 * 2 * w * (4 if reduction == "sum" else 1)})


def test_the_gradient_of_a_tied_weight_crosses_once_in_a_step():
    nodes = [node("MatMul", "x w", "a"), node("Tanh", "a", "t"), node("MatMul", "t w", "y")]
    nodes.append(node("ReduceSumSquare", "y", "loss", keepdims=0))
    model = make_model(nodes, {"x": (1, 64)}, w=normal(64, 64))
    options = {"loss": "loss", "optimizer": "sgd:0.1", "cut": ["Tanh_t"], "tiles": 4}
    links = ipuc.compile(model, micro_batches=20, **options).report()["ipus"]["links"]
    assert max(link["bytes"] for link in links) < 2 * 64 * 64 * 4


def test_a_cut_puts_each_node_on_the_ipu_that_it_names():
    ipus = ipus_by_node(ipuc.compile(network(), cut=["Tanh_t0", "Gemm_*3"], tiles=4).report())
    assert [ipus[name] for name in ("Gemm_g0", "Tanh_t0", "Gemm_g2", "Gemm_g3")] == [0, 1, 1, 2]


@pytest.mark.parametrize(("rows", "ipu"), [(16, 1), (1024, 0)])
def test_a_cut_returns_a_head_to_its_tied_table_if_that_is_large(rows, ipu):
    nodes = [node("Gather", "table ids", "e"), node("MatMul", "e w", "h")]
    nodes += [node("Gemm", "h table", "y", transB=1)]
    nodes += [node("ReduceSumSquare", "y", "loss", keepdims=0)]
    model = make_model(nodes, {"ids": np.arange(4)}, table=normal(rows, 64), w=normal(64, 64))
    exe = ipuc.compile(model, loss="loss", optimizer="sgd:0.1", cut=["MatMul_h"], tiles=4)
    ipus = ipus_by_node(exe.report())
    assert (ipus["MatMul_h"], ipus["Gemm_y"]) == (1, ipu)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": ["Gemm_g9"]}, "Gemm_g9"),
        ({"cut": ["Gemm_g2", "Gemm_g1"]}, "'Gemm_g1' begins no later than 'Gemm_g2'"),
        ({"cut": ["Gemm_g0"]}, "'Gemm_g0' begins with the model"),
        ({"cut": ["Gemm_g1"], "ipus": 3}, "makes 2 stages, but ipus"),
        ({"io_tiles": 1}, "needs micro_batches"),
        ({"io_tiles": 4, "micro_batches": 2}, "none of the 4 tiles"),
    ],
)
def test_an_impossible_request_is_refused(options, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        ipuc.compile(network(), tiles=4, **options)


@pytest.mark.parametrize("ipus", [1, 2])
def test_io_tiles_hold_the_streams_and_hide_their_time(ipus):
    options = {"micro_batches": 50, "ipus": ipus}
    exe = ipuc.compile(network(), tiles=6, io_tiles=2, **options)
    for op in exe._module.walk():
        if isinstance(op, vertex.RunOp | vertex.HostLoadOp | vertex.HostStoreOp):
            tiles = vertex.layout_of((*op.results, *op.operands)[0]).tile_numbers % 6
            assert (tiles < 4).all() if isinstance(op, vertex.RunOp) else (tiles >= 4).all()
    time = exe.report()["time"]
    chip, link = time["latency_seconds"], time["host_link_seconds"]
    total = time["batch"] / time["samples_per_second_with_transfers"]
    assert max(chip, link) < total < max(chip, link) + 0.1 * min(chip, link)


def test_too_few_io_tiles_are_named():
    model = make_model([node("Relu", "x", "y")], {"x": (512, 512)})
    with pytest.raises(ipuc.OutOfMemoryError, match="need more io_tiles"):
        ipuc.compile(model, micro_batches=2, io_tiles=1)


def test_a_stash_is_indexed_without_a_division():
    options = {"loss": "loss", "optimizer": "sgd:0.1", "frozen": ["rate"], "tiles": 4}
    ir = ipuc.compile(network(training=True), ipus=3, micro_batches=6, **options).ir()
    assert "DynamicUpdateSlice" in ir and "mod" not in ir.replace("module", "")


@pytest.mark.parametrize("options", [{}, {"accumulation": 2}, {"micro_batches": 2}], ids=str)
def test_a_weight_and_its_state_stay_with_its_layer(options):
    nodes = [node("MatMul", f"x{n} w{n}", f"x{n + 1}") for n in range(8)]
    nodes.append(node("ReduceSumSquare", "x8", "loss", keepdims=0))
    model = make_model(
        nodes, {"x0": (2, 128)}, weights={f"w{n}": normal(128, 128) for n in range(8)}
    )
    report = ipuc.compile(
        model, loss="loss", optimizer="adam:0.1", ipus=4, tiles=4, **options
    ).report()
    peaks = [each["peak_tile_bytes"] for each in report["ipus"]["each"]]
    assert max(peaks) < 1.3 * min(peaks)
    assert max(link["bytes"] for link in report["ipus"]["links"]) < 128 * 128


def test_the_program_does_not_grow_and_the_ipus_overlap():
    model = network(8)
    few, many = (ipuc.compile(model, ipus=4, micro_batches=n, tiles=2) for n in (4, 400))
    assert len(few.ir().splitlines()) == len(many.ir().splitlines())
    report = many.report()
    assert report["memory"] == few.report()["memory"]
    assert report["time"]["batch"] == 400 * BATCH
    assert report["time"]["bytes_to_device"] == 400 * 3 * BATCH * WIDTH * 4
    each = [ipu["cycles"] for ipu in report["ipus"]["each"]]
    assert max(each) <= report["cycles"]["total"] < 0.8 * sum(each)


def test_state_passes_from_one_micro_batch_to_the_next():
    nodes = [
        node("Add", "x total", "next"),
        node("MatMul", "next w", "a"),
        node("MatMul", "a w2", "y"),
    ]
    model = make_model(
        nodes, {"x": (2, 8), "total": (2, 8)}, "y next", w=normal(8, 8), w2=normal(8, 8)
    )
    plain = ipuc.compile(model, state={"total": "next"}, tiles=2)
    exe = ipuc.compile(model, state={"total": "next"}, micro_batches=3, ipus=2, tiles=2)
    for checked in (False, True):
        inputs = {"x": normal(3, 2, 8)}
        assert_same(exe.run(inputs, checked), one_by_one(plain.run, inputs))
    with pytest.raises(ipuc.UnsupportedError, match="an earlier stage reads"):
        ipuc.compile(model, state={"total": "y"}, micro_batches=3, ipus=2, tiles=2)


def test_work_on_the_host_is_refused():
    with pytest.raises(ipuc.UnsupportedError, match="micro_batches needs all work"):
        ipuc.compile(network(), micro_batches=2, host_nodes=["Tanh_t1"], tiles=2)
