"""`micro_batches`, crossed with other features, against the plain program on one IPU."""

import numpy as np
import pytest

import ipuc

from support import RANDOM, assert_same, make_model, node, normal, reference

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


@pytest.mark.parametrize(("ipus", "count"), [(1, 3), (2, 1), (3, 2), (4, 7)])
def test_inference(ipus, count):
    model, inputs = network(), data(count)
    exe = ipuc.compile(model, ipus=ipus, micro_batches=count, tiles=4)
    assert (exe.inputs["x"].shape, exe.outputs["loss"].shape) == ((count, BATCH, WIDTH), (count,))
    expected = one_by_one(lambda each: reference(model, each), inputs)
    for how in ({}, {"checked": True}, {"engine": "native"}):
        assert_same(exe.run(inputs, **how), expected)
    with pytest.raises(ipuc.InvalidInputError, match=rf"shape \[{count}, 16, 12\]"):
        exe.run(data(count + 1))


@pytest.mark.parametrize("seed", range(12))
def test_training_equals_accumulation_on_one_ipu(seed, tmp_path):
    model, count, replicas = network(training=True), pick(1, 2, 5), pick(1, 1, 2)
    clip = pick([], [(None, 0.5)])
    optimizer = pick(
        ipuc.SGD(0.02, 0.9, clip_norm=clip), ipuc.Adam(0.01, clip_norm=clip, epsilon=1e-3)
    )
    shared = {
        "loss": "loss",
        "optimizer": optimizer,
        "replicas": replicas,
        "tiles": 4,
        "seed": seed,
    }
    shared |= {"gradients": pick([], ["b1"]), "loss_scaling": pick(1, 8), "frozen": ["rate"]}
    shared |= {"accumulation_reduction": pick("mean", "sum")}
    plain = ipuc.compile(model, accumulation=count, **shared)
    recompute = bool(seed % 2)
    exe = ipuc.compile(
        model, micro_batches=count, ipus=pick(1, 2, 3, 4), recompute=recompute, **shared
    )
    assert bool(exe.report()["recomputed_nodes"]) == recompute
    for _ in range(3):
        inputs, how = data(*exe.replica_axis, count), pick({}, {"checked": True})
        expected = one_by_one(plain.run, inputs, len(exe.replica_axis))
        assert_same(exe.run(inputs, **how), expected, 1e-4)
        exe.save(tmp_path / "m.ipux")
        exe = pick(exe, ipuc.load(tmp_path / "m.ipux"))
    assert_same(exe.weights(), plain.weights(), 1e-4)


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
