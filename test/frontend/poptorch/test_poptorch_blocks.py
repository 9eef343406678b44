"""Blocks and strategies as cuts and pipelines, and PopTorch's own ops."""

import copy
import itertools
import math
import pickle
from collections import Counter
from unittest.mock import patch

import pytest

import ipuc
from ipuc.evaluator import functions

from support import ipus_by_node
from support.modules import F, nn, torch
from support.poptorch import (
    MARKS,
    Classifier,
    Weighted,
    batch,
    close,
    eager_step,
    options,
    poptorch,
    same_weights,
)

pytestmark = MARKS
Block, Stage, Phase = poptorch.Block, poptorch.Stage, poptorch.Phase


def three_blocks(x, ipus=(None, None, None)):
    Block.useAutoId()
    with Block(ipu_id=ipus[0]):
        x = x.sin()
    x = poptorch.BlockFunction("b", ipus[1])(torch.exp)(x)
    Block.start(ipu_id=ipus[2])
    return x.tanh()


@pytest.mark.parametrize(
    ("strategy", "given", "placed"),
    [
        (poptorch.ShardedExecution(), (1, 0, 2), [1, 0, 2]),
        (poptorch.ShardedExecution(poptorch.AutoStage.AutoIncrement), (None, 0, None), [1, 0, 3]),
        (poptorch.ShardedExecution(["0", "b"], "1"), (None,) * 3, [0, 0, 1]),
        (poptorch.ShardedExecution(Stage("0").ipu(2), Stage("b"), "1"), (1, 0, None), [2, 0, 2]),
        (poptorch.SerialPhasedExecution(Phase("0").ipus(1), ["b", "1"]), (None, 0, 0), [1, 0, 0]),
        (
            poptorch.ParallelPhasedExecution(Phase(Stage("0"), Stage("b")).ipus(0, 2), ["1"]),
            (None, None, 1),
            [0, 2, 1],
        ),
    ],
)
def test_a_strategy_places_each_block(strategy, given, placed):
    model = poptorch.inferenceModel(three_blocks, options(setExecutionStrategy=strategy))
    close(model(x := torch.randn(8), given), three_blocks(x))
    ipus = ipus_by_node(model.executable.report())
    assert [ipus[name] for name in ("sin", "exp", "tanh")] == placed
    assert model.executable.report()["micro_batches"] is None


def test_a_strategy_finds_its_stages_and_phases():
    stage = Stage("a", "b")
    assert poptorch.PipelinedExecution(stage).stage("b") is stage
    serial = poptorch.SerialPhasedExecution([stage], ["c"]).useSeparateBackwardPhase()
    assert serial.setTensorsLiveness(poptorch.Liveness.OffChipAfterFwd).phase(0).stage(0) is stage
    assert (
        poptorch.ParallelPhasedExecution([stage]).sendTensorsOffChipAfterFwd().stage("a") is stage
    )


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (poptorch.PipelinedExecution(), "needs an ipu_id"),
        (poptorch.PipelinedExecution("0", "1"), "no stage .* has the block 'b'"),
        (poptorch.ParallelPhasedExecution(Phase("0", "b", "1").ipus(1)), "parity"),
    ],
)
def test_a_block_that_a_strategy_cannot_place(strategy, message):
    with pytest.raises(AssertionError, match=message):
        poptorch.inferenceModel(three_blocks, options(setExecutionStrategy=strategy))(torch.ones(1))


def test_an_op_after_a_block_needs_another():
    model = poptorch.inferenceModel(lambda x: poptorch.BlockFunction(ipu_id=0)(torch.exp)(x) + 1)
    with pytest.raises(poptorch.Error, match=r"aten\.add at .* follows a Block"):
        model(torch.ones(1))


def in_two_stages():
    module = Classifier()
    assert poptorch.BeginBlock(module.last, ipu_id=1) is module.last
    return module


def test_tags_show_and_pickle_and_come_off():
    module = pickle.loads(pickle.dumps(in_two_stages()))
    shown = repr(module).replace("(last): ", "(last): BeginBlock(user_id=None, ipu_id=1) ")
    assert poptorch.module_repr(module) == repr(poptorch.inferenceModel(module)) == shown
    with pytest.raises(poptorch.Error, match="begins a block already"):
        poptorch.BeginBlock(module.last, ipu_id=2)
    poptorch.removeBlocks(module)
    assert poptorch.module_repr(module) == repr(module)
    assert poptorch.BeginBlock(torch.neg, ipu_id=0)(torch.ones(1)) == -1


def test_a_pipeline_needs_a_micro_batch_for_each_stage():
    with pytest.raises(poptorch.Error, match="2 stages needs deviceIterations"):
        poptorch.inferenceModel(in_two_stages())(torch.ones(1, 4))
    with pytest.raises(poptorch.Error, match=r"3 stages needs Training\.gradientAccumulation"):
        poptorch.trainingModel(in_two_stages(), options(Training__gradientAccumulation=2))(
            *batch(2)
        )


@pytest.mark.parametrize("replicas", [1, 2])
def test_pipelined_inference(replicas):
    model = poptorch.inferenceModel(
        in_two_stages(), options(deviceIterations=3, replicationFactor=replicas)
    )
    close(model(x := torch.randn(12, 4)), model.model(x))
    assert model.executable.report()["micro_batches"] == 3


@pytest.mark.parametrize("strategy", [poptorch.PipelinedExecution, poptorch.ShardedExecution])
@pytest.mark.parametrize("replicas", [1, 2])
def test_training_on_several_ipus_follows_pytorch(replicas, strategy):
    expected = copy.deepcopy(module := in_two_stages())
    chosen = options(
        deviceIterations=2,
        replicationFactor=replicas,
        Training__gradientAccumulation=3,
        setExecutionStrategy=strategy(),
        anchorTensor=("bias", "Gradient___last.bias", poptorch.OutputMode.Sum),
    )
    model = poptorch.trainingModel(module, chosen, poptorch.optim.Adam(module.parameters(), 0.1))
    model(*(inputs := batch(12 * replicas)))
    optimizer, total = torch.optim.Adam(expected.parameters(), 0.1), 0
    for step in zip(*(x.chunk(2) for x in inputs), strict=True):
        eager_step(expected, optimizer, *step)
        total += 3 * expected.last.bias.grad
    same_weights(module, expected, 1e-4)
    close(model.getAnchoredTensor("bias").view(replicas, 3).mean(0), total)


def test_the_optimizer_s_state_lies_with_its_layer():
    module = Classifier()
    module.last = poptorch.BeginBlock(
        nn.Sequential(nn.Linear(6, 256), nn.Linear(256, 256)), ipu_id=1
    )
    chosen = options(setExecutionStrategy=poptorch.ShardedExecution())
    model = poptorch.trainingModel(module, chosen, poptorch.optim.Adam(module.parameters()))
    model.compile(*batch(2))
    assert max(x["bytes"] for x in model.executable.report()["ipus"]["links"]) < 256 * 4


@pytest.mark.parametrize("recomputes", [False, True])
def test_a_checkpoint_is_kept_where_the_rest_is_recomputed(recomputes):
    def forward(w, x):
        kept = poptorch.recomputationCheckpoint((x * w).sin().exp().cos())
        return poptorch.identity_loss(kept.tanh().sinh().atan(), "sum")

    expected, x = copy.deepcopy(module := Weighted(forward, 64)), torch.randn(64)
    model = poptorch.trainingModel(
        module, options(_Popart__set=("autoRecomputation", int(recomputes)))
    )
    model(x)
    eager_step(expected, torch.optim.SGD([expected.w], 0.01), x)
    same_weights(module, expected)
    again = model.executable.report()["recomputed_nodes"]
    assert bool(again) == recomputes and "cos" not in again
    assert poptorch.recomputationCheckpoint(x, x) == (x, x) and poptorch.recomputationCheckpoint(
        [x]
    ) == [x]


def test_phases_keep_weights_off_the_chip_and_follow_an_upload():
    module = Classifier()
    module.first = nn.Sequential(nn.Linear(4, 256), poptorch.BeginBlock(nn.Linear(256, 6), "a"))
    model = poptorch.inferenceModel(
        module, options(setExecutionStrategy=poptorch.SerialPhasedExecution(["a"]))
    )
    close(model(x := torch.randn(2, 4)), module(x))
    assert model.executable.report()["host_transfers"]["remote_loads"]["bytes"] >= 256 * 6 * 4
    nn.init.normal_(module.first[0].weight)
    model.copyWeightsToDevice()
    close(model(x), module(x))


def assert_as_eagerly(function, *inputs):
    model = poptorch.inferenceModel(function)
    close(model(*inputs), function(*inputs))
    return model


@pytest.mark.parametrize("mode", poptorch.MatMulSerializationMode)
def test_a_serialized_product(mode):
    a, b = torch.randn(2, 4, 6), torch.randn(6, 8)
    close(poptorch.inferenceModel(poptorch.serializedMatMul)(a, b, mode, 2, True), a @ b)


def test_a_loop_is_one_loop():
    def forward(w, x):
        def body(a, n):
            a *= w.tanh()
            return poptorch.for_loop(2, lambda b: b + x, [a])[0], n + 1

        return *poptorch.for_loop(50, body, [x, torch.zeros(1)]), x

    module, x = Weighted(forward), torch.randn(4)
    factor = module.w.tanh()
    expected = x * factor**50 + 2 * x * (1 - factor**50) / (1 - factor)
    model = assert_as_eagerly(module, x)
    close(model(x), (expected, torch.tensor([50.0]), x), 1e-4)
    assert model.executable.ir("onnx").count("onnx.Loop") == 2


def test_a_loop_draws_anew_and_may_change_a_buffer():
    draws = poptorch.inferenceModel(
        lambda x: poptorch.for_loop(400, lambda a: a + torch.randn(64), [x])
    )
    assert 14 < draws(torch.zeros(64))[0].std() < 26
    norm = nn.BatchNorm1d(2)
    module = Weighted(lambda w, x: poptorch.for_loop(3, norm, [x]))
    module.norm = norm
    (model := poptorch.inferenceModel(module))(torch.randn(4, 2))
    model.copyWeightsToHost()
    assert norm.num_batches_tracked == 3


def leaking(x):
    seen = []
    poptorch.for_loop(3, lambda a: (seen.append(a := a + 1), a)[1], [x])
    return seen


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: poptorch.for_loop(2, torch.neg, x), ValueError, "list of tensors"),
        (lambda x: poptorch.for_loop(2, torch.sum, [x]), poptorch.Error, "shapes and types"),
        (leaking, poptorch.Error, "from within a loop"),
        (lambda x: poptorch.cond(x[0] > 0, abs, [1], abs, [x]), ValueError, "list of tensors"),
        (lambda x: poptorch.dynamic_slice(x, 0, x[0], 3, 1), poptorch.Error, "does not divide"),
        (lambda x: poptorch.dynamic_update(x, x.half(), 0, x[0], 4), poptorch.Error, "one type"),
        (lambda x: poptorch.set_available_memory([x], 0.1), poptorch.Error, "takes a tensor"),
        (
            lambda x: poptorch.custom_op([x], "Cube", "com.acme", 1, [x]),
            poptorch.Error,
            r"ipuc\.register_op\('Cube'",
        ),
    ],
)
def test_an_op_that_is_misused(function, error, message):
    with pytest.raises(error, match=message):
        poptorch.inferenceModel(function)(torch.ones(4))


def test_loops_and_branches_are_for_inference():
    module = Weighted(lambda w, x: poptorch.for_loop(2, torch.neg, [w]))
    with pytest.raises(poptorch.Error, match="inference only"):
        poptorch.trainingModel(module)(torch.ones(4))


def test_each_run_chooses_a_branch():
    def forward(flag, x):
        return poptorch.cond(flag, lambda a, b: a.add_(b), [x, x], lambda a: a.double() - 1, [x])

    model = poptorch.inferenceModel(forward, options(deviceIterations=2))
    close(model(torch.tensor([True, False]), torch.tensor([3.0, 3])), [torch.tensor([6.0, 2])])
    assert forward(torch.tensor(True), torch.ones(1)) == [2]


def test_dynamic_slices_and_their_gradients():
    def forward(w, x, start):
        updated = poptorch.dynamic_update(x, w, 0, start, 4)
        return poptorch.identity_loss(
            poptorch.dynamic_slice(updated**2, 0, start + 1, 4, 2), "none"
        )

    module, x = Weighted(forward), torch.randn(8)
    model = poptorch.trainingModel(module, optimizer=torch.optim.SGD([module.w], 0.25))
    for start in 0, 3:
        w = module.w.detach().clone()
        close(model(x, torch.tensor([start])), w[1::2] ** 2)
        close(module.w, w * torch.tensor([1, 0.5, 1, 0.5]))


@pytest.mark.parametrize("is_pipelined", [False, True])
def test_a_cpu_op_runs_on_the_host_in_each_iteration(is_pipelined, recwarn):
    seen = []
    on_host = poptorch.CPU(lambda a, b: (seen.append(float(a)), (a + b, a * b))[1], "both")

    def forward(x):
        total, product = on_host(x + 1, x)
        Block.start(ipu_id=int(is_pipelined))
        return on_host(total, product)[0] * 2

    model, x = poptorch.inferenceModel(forward, options(deviceIterations=2)), torch.tensor([1.0, 2])
    model.compile(x)
    seen.clear()
    close(model(x), torch.tensor([10.0, 22]))
    assert seen == [2, 3, 3, 5] and forward(x[:1]) == 10
    assert any("leaves out the pipeline" in str(each.message) for each in recwarn) == is_pipelined


def test_a_registered_op_is_a_custom_op():
    def forward(x):
        return poptorch.custom_op([x], "Power", "com.acme", 1, [x], {"n": 3, "by": [0.5]})[0] + 1

    with patch.dict(functions._OPS):
        ipuc.register_op("Power", lambda x, n, by: x**n * by[0], "com.acme")
        close(poptorch.inferenceModel(forward)(x := torch.randn(4)), x**3 / 2 + 1)


def test_a_tensor_and_its_gradient_print_if_they_are_used(capsys):
    def forward(w, x):
        poptorch.ipu_print_tensor(x, "unused")
        shown = poptorch.ipu_print_tensor(w * x, "y", digits=1, float_format="fixed")
        return poptorch.identity_loss(3 * shown, "sum")

    nn.init.ones_((module := Weighted(forward, 2)).w)
    optimizer = poptorch.optim.SGD([module.w], 0)
    poptorch.trainingModel(module, options(deviceIterations=2), optimizer)(torch.arange(4.0))
    assert capsys.readouterr().err.splitlines() == [
        *("y: (0.0, 1.0)", "y_gradient: (3.0, 3.0)", "y: (2.0, 3.0)", "y_gradient: (3.0, 3.0)")
    ]


def test_hints_change_no_result_and_say_so():
    def forward(w, x):
        hints = poptorch.MultiConv().availableMemoryProportions(0.5).partialsTypes([torch.float])
        hints.enableConvDithering(True).planType(poptorch.MultiConvPlanType.Serial)
        with hints.perConvReservedTiles(1).cycleBackOff(0.1):
            y = F.conv1d(x, w)
        return poptorch.nop(poptorch.set_available_memory(y, 0.1))

    with pytest.warns(ipuc.CompileWarning) as caught:
        assert_as_eagerly(Weighted(forward, 2, 2, 1), torch.randn(1, 2, 4))
    assert [str(x.message).split()[-1] for x in caught] == ["MultiConv", "set_available_memory"]


def test_a_multi_conv_s_float_partials_prevail():
    def forward(x, w):
        with poptorch.MultiConv().partialsTypes([torch.float]):
            return F.conv1d(x, w)

    x, w = torch.zeros(1, 512, 8), torch.ones(16, 512, 1)
    x[:, :32], x[:, 32:64], x[:, 64] = 3000, -3000, 1  # whose running sum leaves float16
    model = poptorch.inferenceModel(forward, options(Precision__setPartialsType=torch.half))
    with pytest.warns(ipuc.CompileWarning, match="MultiConv"):
        close(model(x.half(), w.half()), forward(x, w).half())


@pytest.mark.parametrize(("depth", "message"), [(1, "needs a convolution"), (2, "within another")])
def test_a_multi_conv_is_neither_empty_nor_nested(depth, message):
    def forward(x, depth):
        with poptorch.MultiConv():
            return forward(x, depth - 1) if depth > 1 else x + 1

    with pytest.raises(poptorch.Error, match=message):
        poptorch.inferenceModel(forward)(torch.ones(1), depth)


def test_transfers_overlap_on_io_tiles(monkeypatch):
    mode = poptorch.OverlapMode.OverlapDeviceIterationLoop

    def forward(x, misplaced=""):
        y = poptorch.set_overlap_for_input(x + 1 if misplaced == "input" else x, mode).exp()
        return -y if poptorch.set_overlap_for_output(y, mode) is y and misplaced else y

    monkeypatch.setenv("POPTORCH_IPU_MODEL", "1")
    chosen = options(
        deviceIterations=4,
        TensorLocations__numIOTiles=32,
        setExecutionStrategy=poptorch.ShardedExecution(),
    )
    close((model := poptorch.inferenceModel(forward, chosen))(x := torch.randn(8)), x.exp())
    assert model.executable.report()["io_tiles"] == 32
    for misplaced in "input", "output":
        with pytest.raises(poptorch.Error, match=f"own {misplaced}s"):
            poptorch.inferenceModel(forward, chosen)(x, misplaced)
    with pytest.raises(poptorch.Error, match="needs numIOTiles"):
        poptorch.inferenceModel(forward)(x)


def test_scopes_name_nodes():
    def forward(x):
        with poptorch.NameScope("outer"):
            torch.ops.poptorch.push_name_scope("inner")
            x = x.sin()
            torch.ops.poptorch.pop_name_scope()
            x = x.exp()
        return torch.ops.poptorch.internal_cast(x.tanh(), "FLOAT16")

    text = assert_as_eagerly(forward, torch.zeros(4)).executable.ir("onnx")
    assert all(f'"{name}"' in text for name in ("outer.inner/sin", "outer/exp", "tanh"))


def test_a_wide_beam_finds_the_likeliest_labellings():
    scores, totals = torch.randn(4, 1, 3).log_softmax(2), Counter()
    for path in itertools.product(range(3), repeat=3):
        labels = tuple(label for label, _ in itertools.groupby(path) if label)
        totals[labels] += math.exp(scores[range(3), 0, path].sum())
    inputs = scores, torch.tensor([3]), 0, 100, 2
    found, lengths, paths = assert_as_eagerly(poptorch.ctc_beam_search_decoder, *inputs)(*inputs)
    for rank, (labels, chance) in enumerate(totals.most_common(2)):
        assert tuple(paths[0, rank, : lengths[0, rank]].tolist()) == labels
        assert found[0, rank].exp() == pytest.approx(chance, rel=1e-4)


def test_hooks_surround_the_tracing():
    events = []
    handles = [
        poptorch.registerPreCompileHook(lambda: events.append("before")),
        poptorch.registerPostCompileHook(lambda: events.append("after")),
    ]

    def forward(x):
        events.append(poptorch.isRunningOnIpu())
        return x

    for _ in range(2):
        assert_as_eagerly(forward, torch.ones(1))
        for handle in handles:
            handle.remove()
    assert events == ["before", True, "after", False, True, False]
    with pytest.raises(RuntimeError, match="callable"):
        poptorch.registerPreCompileHook(None)
