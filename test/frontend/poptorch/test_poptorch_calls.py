"""A call's batch, its arguments and its types, and the loss, against eager PyTorch."""

import collections
import copy
import io
import logging

import numpy as np
import pytest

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
Mode, Group = poptorch.OutputMode, poptorch.CommGroupType
Pair = collections.namedtuple("Pair", "left right")


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(
    ("mode", "select"),
    [
        ((Mode.Default,), lambda x: x),
        ((Mode.All,), lambda x: x),
        ((Mode.Final,), lambda x: x[-1:]),
        ((Mode.Sum,), lambda x: x.sum(0, keepdim=True)),
        ((Mode.EveryN, 2), lambda x: x[1::2]),
    ],
)
def test_each_output_mode(mode, select, replicas):
    chosen = options(deviceIterations=4, replicationFactor=replicas, outputMode=mode)
    model = poptorch.inferenceModel(lambda x, y: (x.cumsum(0), x.sum() + y.sum()), chosen)
    x, y = torch.randn(4, replicas, 3, 2), torch.randn(4, replicas, 1)
    rows, totals = model(x.flatten(0, 2), y.flatten())
    close(rows, select(x.cumsum(2)).flatten(0, 2))
    close(totals, select(x.sum((2, 3)) + y.sum(2)).flatten().squeeze(0))


@pytest.mark.parametrize(
    ("kind", "slices"), [("Consecutive", [0, 0, 1, 1]), ("Orthogonal", [0, 1, 0, 1])]
)
def test_the_replicas_of_a_group_share_an_input(kind, slices):
    chosen = options(deviceIterations=2, replicationFactor=4, inputReplicaGrouping=(2, Group[kind]))
    x = torch.randn(2, 2, 3)
    close(poptorch.inferenceModel(torch.neg, chosen)(x.flatten()), -x[:, slices].flatten())


@pytest.mark.parametrize("reduction", ["Mean", "Sum"])
@pytest.mark.parametrize(("iterations", "terms", "replicas"), [(1, 1, 1), (2, 3, 1), (3, 2, 2)])
def test_a_call_makes_a_step_for_each_iteration(iterations, terms, replicas, reduction):
    chosen = options(
        deviceIterations=iterations,
        replicationFactor=replicas,
        outputMode=Mode.All,
        Training__gradientAccumulation=terms,
        Training__accumulationAndReplicationReductionType=poptorch.ReductionType[reduction],
    )
    expected = copy.deepcopy(module := Classifier())
    (x, y), count = batch(iterations * terms * replicas * 2), terms * replicas
    scores, losses = poptorch.trainingModel(module, chosen)(x, y)
    optimizer = torch.optim.SGD(expected.parameters(), 0.01)
    for step in zip(
        *(t.chunk(iterations) for t in (x, y, scores, losses.reshape(-1))), strict=True
    ):
        close(step[2], expected(step[0]))
        loss = eager_step(expected, optimizer, *step[:2], scale=count if reduction == "Sum" else 1)
        close(step[3].mean(), loss)
    same_weights(module, expected)


def test_training_returns_the_last_results_which_have_no_backward():
    model = poptorch.trainingModel(Classifier(), options(deviceIterations=3))
    scores, loss = model(*batch(6))
    assert (scores.shape, loss.shape, model.options.output_mode) == ((2, 3), (), Mode.Final)
    with pytest.raises(poptorch.Error, match="backward pass"):
        loss.backward()
    torch.save(loss, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())) == loss
    assert f"{loss:.3f}" == f"{loss.item():.3f}"
    assert repr(loss).startswith("tensor(") and type(copy.deepcopy(loss)) is torch.Tensor


@pytest.mark.parametrize("x", [torch.ones(5), torch.tensor(1.0)])
def test_a_remainder_is_refused(x):
    with pytest.raises(AssertionError, match=r"'x' has the length \d, which is no multiple of 2"):
        poptorch.inferenceModel(lambda x: x, options(deviceIterations=2))(x)


def test_a_failed_call_leaves_no_half_of_a_step():
    expected = copy.deepcopy(module := Classifier())
    model = poptorch.trainingModel(module, options(Training__gradientAccumulation=2))
    x, y = batch(2)
    with pytest.raises(poptorch.Error, match="7"):
        model(x, torch.tensor([0, 7]))
    model(x, y)
    eager_step(expected, torch.optim.SGD(expected.parameters(), 0.01), x, y)
    same_weights(module, expected)


def marked(x, reduction="sum"):
    return poptorch.identity_loss(x, reduction)


def doubled_in_place(w, x):
    loss = F.mse_loss(w, x)
    loss *= 2
    return loss


def with_a_metric(w, x):
    with torch.no_grad():
        metric = F.l1_loss(w, x)
    return metric, marked(w * x)


def with_a_hook(w, x):
    (y := w * x).register_hook(lambda g: 3 * g)
    marked(y)


@pytest.mark.parametrize(
    ("forward", "loss"),
    [
        (lambda w, x: marked(w * x), lambda w, x: (w * x).sum()),
        (lambda w, x: marked(w * x, "mean"), lambda w, x: (w * x).mean()),
        (lambda w, x: marked(w * x, "none"), lambda w, x: (w * x).sum()),
        (lambda w, x: (marked(w * x), x)[1], lambda w, x: (w * x).sum()),
        (lambda w, x: 2 * F.mse_loss(w, x), F.mse_loss),
        (doubled_in_place, F.mse_loss),
        (with_a_metric, lambda w, x: (w * x).sum()),
        (with_a_hook, lambda w, x: 3 * (w * x).sum()),
        (lambda w, x: marked(w.detach() * w * x), lambda w, x: (w.detach() * w * x).sum()),
        (
            lambda w, x: marked(F.mse_loss(w, x) + 3 * F.l1_loss(w, x), "none"),
            lambda w, x: F.mse_loss(w, x) + 3 * F.l1_loss(w, x),
        ),
    ],
)
def test_the_last_mark_is_the_loss(forward, loss):
    module, x = Weighted(forward), torch.randn(4)
    w = module.w.detach().clone().requires_grad_()
    poptorch.trainingModel(module, optimizer=torch.optim.SGD([module.w], 1))(x)
    close(module.w, w - torch.autograd.grad(loss(w, x), w)[0])


SIGNS, LABELS = torch.tensor([1.0, -1, 1]), torch.tensor([0, 3, 1])
LOSSES = {
    nn.CrossEntropyLoss: lambda w, x: (w, LABELS),
    nn.NLLLoss: lambda w, x: (w, LABELS),
    **dict.fromkeys((nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss), lambda w, x: (w, x)),
    **dict.fromkeys(
        (nn.BCEWithLogitsLoss, nn.PoissonNLLLoss, nn.MultiLabelSoftMarginLoss),
        lambda w, x: (w, x.sigmoid()),
    ),
    nn.BCELoss: lambda w, x: (w.sigmoid(), x.sigmoid()),
    nn.KLDivLoss: lambda w, x: (w.log_softmax(1), x.softmax(1)),
    **dict.fromkeys((nn.HingeEmbeddingLoss, nn.SoftMarginLoss), lambda w, x: (w, x.sign())),
    nn.CosineEmbeddingLoss: lambda w, x: (w, x, SIGNS),
    nn.MarginRankingLoss: lambda w, x: (w, x, x.sign()),
    nn.CTCLoss: lambda w, x: (w.log_softmax(1), torch.tensor([1, 2]), (3,), (2,)),
    nn.TripletMarginLoss: lambda w, x: (w, x, -x),
}


@pytest.mark.parametrize("kind", LOSSES)
def test_each_of_pytorch_s_losses_marks_its_result(kind):
    module = Weighted(lambda w, x: kind(reduction="sum")(*LOSSES[kind](w, x)), 3, 4)
    expected, x = copy.deepcopy(module), torch.randn(3, 4)
    loss = poptorch.trainingModel(module, optimizer=torch.optim.SGD([module.w], 1))(x)
    close(loss, eager_step(expected, torch.optim.SGD([expected.w], 1), x))
    same_weights(module, expected)


def added_in_place(w, x):
    loss = F.mse_loss(w, x)
    loss += F.l1_loss(w, x)
    return loss


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda w, x: (w * x).sum(), "no loss is marked"),
        (lambda w, x: F.mse_loss(w, x) + F.l1_loss(w, x), r"several losses \(test_poptorch_calls"),
        (added_in_place, "several losses"),
        (lambda w, x: [marked(half, "none") for half in (w * x).chunk(2)], "several losses"),
    ],
)
def test_training_needs_one_final_mark(forward, message):
    with pytest.raises(poptorch.Error, match=message):
        poptorch.trainingModel(Weighted(forward))(torch.randn(4))


def test_a_loss_that_no_weight_moves_trains_nothing():
    module, x = Weighted(lambda w, x: F.mse_loss((w > 0).float(), x)), torch.randn(4)
    optimizer = poptorch.optim.Adam([module.w])
    with pytest.warns(UserWarning, match="no gradient reaches these weights.*'w'"):
        close((model := poptorch.trainingModel(module, optimizer=optimizer))(x), module(x))
    model.setOptimizer(optimizer)
    assert optimizer.state_dict()["ipu_state"] is None


def test_a_number_comes_back_as_a_tensor():
    module = nn.utils.parametrizations.weight_norm(nn.Linear(4, 1))
    module.register_forward_hook(lambda module, args, y: y.sum().item())
    close(poptorch.inferenceModel(module)(x := torch.randn(4)), torch.tensor(module(x)))


def test_identity_loss_works_eagerly():
    x = torch.randn(3)
    close([marked(x, way) for way in ("sum", "mean", "none")], [x.sum(), x.mean(), x])
    with pytest.raises(AssertionError, match="sum, mean or none"):
        marked(x, "max")


def test_structures_keep_their_types():
    def forward(pair, items, *more, scale=2, nothing=None, **named):
        total = pair.left * scale + items["b"][0] + more[0] + named["last"]
        return {"pair": Pair(total, items["a"]), "rest": [None, 3, ("text", pair.right)]}

    model = poptorch.inferenceModel(forward, options(deviceIterations=2))
    for keys in "ab", "ba":
        a, b, c, d, e, f = torch.randn(6, 2)
        items = {key: {"a": c, "b": [d]}[key] for key in keys}
        found, expected = (run(Pair(a, b), items, e, last=f) for run in (model, forward))
        assert type(found["pair"]) is Pair and found["rest"][:2] == [None, 3]
        assert found["rest"][2][0] == "text"
        close((found["pair"], found["rest"][2][1]), (expected["pair"], b))
    close(model(Pair(a, b), items, e, scale=2, last=f)["pair"], expected["pair"])


def test_a_model_may_take_nothing_and_return_nothing():
    close(poptorch.inferenceModel(Weighted(lambda w: w * 0 + 1))(), torch.ones(4))
    assert poptorch.inferenceModel(lambda x: None)(torch.ones(1)) is None


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([torch.ones(3)], {}, poptorch.Error, r"shape \[3\], but was .* shape \[2\]"),
        ([torch.ones(2).half()], {}, poptorch.Error, "is a torch.float16 tensor"),
        ([torch.ones(2), 5], {}, poptorch.Error, "'n' is 5, but was left out"),
        ([[torch.ones(2)]], {}, poptorch.Error, "'x' is left out"),
        ([], {}, poptorch.Error, "'x' is missing"),
        ([torch.ones(2), 1, 2], {}, AssertionError, "too many"),
        ([torch.ones(2)], {"m": 1}, AssertionError, "'m'"),
    ],
)
def test_a_later_call_must_be_like_the_first(args, kwargs, error, message):
    (model := poptorch.inferenceModel(lambda x, n=1: x * n))(torch.ones(2))
    with pytest.raises(error, match=message):
        model(*args, **kwargs)


def test_an_array_is_a_fixed_value_in_each_element():
    model = poptorch.inferenceModel(lambda x, table: x * float(table.sum()))
    close(model(torch.ones(1), table := np.ones(5000)), torch.tensor([5000.0]))
    table[2500] = 2
    with pytest.raises(poptorch.Error, match="'table'"):
        model(torch.ones(1), table)


def test_a_change_to_an_input_is_written_back():
    def forward(x, n):
        x[:, 0] += 1
        n += 2
        return x.sum()

    x, n = torch.zeros(4, 2), torch.arange(4)
    poptorch.inferenceModel(forward, options(deviceIterations=2, replicationFactor=2))(x, n)
    close((x, n), (torch.tensor([[1.0, 0]] * 4), torch.arange(2, 6)))


def test_an_input_s_gradient_and_strides_are_dropped(caplog):
    x = torch.randn(3, 2, requires_grad=True).T
    with caplog.at_level(logging.WARNING):
        close(poptorch.inferenceModel(lambda x: x.view(6))(x), x.detach().reshape(6))
    assert "'x' is copied" in caplog.text


def test_wide_types_are_narrowed():
    def forward(w, n, x, narrow):
        made = torch.ones(4, dtype=torch.float64, device="ipu").to("ipu") * x.double()
        return n * 2, x.argmax(), w * made, narrow, F.one_hot(n.int(), 4)

    module, n, x = Weighted(forward).double(), torch.arange(4), torch.randn(4).double()
    found = poptorch.inferenceModel(module)(n, x, x.bfloat16())
    floats = (module.w * x).float(), x.bfloat16().float()
    close(found, (n.int() * 2, x.argmax().int(), *floats, torch.eye(4).int()))
    assert module.w.dtype == torch.float64
    with pytest.raises(poptorch.Error, match="holds 4294967296"):
        poptorch.inferenceModel(torch.neg)(torch.tensor([2**32]))


def test_a_double_module_trains_on_int32_labels():
    expected, (x, y) = copy.deepcopy(module := Classifier().double()), batch(2)
    poptorch.trainingModel(module)(x.double(), y.int())
    eager_step(expected, torch.optim.SGD(expected.parameters(), 0.01), x.double(), y)
    same_weights(module, expected)


def test_half_weights_have_no_masters():
    module = Weighted(lambda w, x: marked(w * x)).half()
    nn.init.ones_(module.w)
    model = poptorch.trainingModel(
        module, options(deviceIterations=16), torch.optim.SGD([module.w], 1)
    )
    model(torch.tensor([[1e-4, 2**-5, 0, 0]] * 16).half())
    close(module.w, torch.tensor([1, 0.5, 1, 1]).half(), 0)


@pytest.mark.parametrize(("own", "given"), [(torch.half, torch.float), (torch.float, torch.half)])
@pytest.mark.parametrize(
    "layer",
    [nn.Linear(4, 2), nn.Conv1d(2, 2, 1), nn.LayerNorm(4), nn.GroupNorm(1, 2), nn.BatchNorm1d(2)],
    ids=lambda layer: type(layer).__name__,
)
def test_a_layer_takes_its_input_s_type(layer, own, given):
    module, expected, x = copy.deepcopy(layer).to(own), copy.deepcopy(layer), torch.randn(3, 2, 4)
    close((model := poptorch.inferenceModel(module))(x.to(given)), expected(x).to(given), 1e-2)
    model.copyWeightsToHost()
    same_weights(module, expected.to(own), 1e-2)


def test_a_product_promotes():
    x = torch.randn(2, 2)
    close(poptorch.inferenceModel(torch.matmul)(x.half(), x), x.half().float() @ x)


def test_a_parser_serves_its_class_and_subclasses():
    class Box:
        __slots__ = ("held",)

        def __init__(self, held):
            self.held = held

    class Crate(Box):
        __slots__ = ()

    class Parser(poptorch.ICustomArgParser):
        def yieldTensors(self, struct):
            yield struct.held

        def reconstruct(self, original_structure, tensor_iterator):
            return type(original_structure)(next(tensor_iterator))

    poptorch.registerCustomArgParser(Box, Parser())
    model = poptorch.inferenceModel(lambda box: -box.held, options(deviceIterations=2))
    for x in torch.randn(2, 2):
        close(model(Crate(x)), -x)
    poptorch.registerCustomArgParser(Box, None)
    with pytest.raises(poptorch.Error, match="'box_0' is left out"):
        model(Crate(x))


def test_an_error_of_forward_keeps_its_type():
    with pytest.raises(KeyError):
        poptorch.inferenceModel(lambda x: {}["absent"])(torch.ones(1))
    with pytest.raises(poptorch.Error, match="only the data decide") as caught:
        poptorch.inferenceModel(lambda x: x if x > 0 else -x)(torch.ones(1))
    assert (caught.value.type, caught.value.message) == ("UnsupportedError", str(caught.value))


def test_a_model_that_does_not_fit_has_a_report():
    with pytest.raises(poptorch.Error, match="fit") as caught:
        poptorch.inferenceModel(nn.Linear(1024, 1024))(torch.ones(1, 1024))
    assert caught.value.report["memory"]["verdict"] == "overflows"


def test_what_poptorch_itself_cannot_compile():
    def forward(x):
        return x[x > 0], x[:0] + 1

    with pytest.warns(UserWarning, match="run on the host"):
        close(poptorch.inferenceModel(forward)(x := torch.tensor([1.0, -1, 2])), forward(x))
