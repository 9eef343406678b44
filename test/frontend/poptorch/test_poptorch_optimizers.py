"""The optimizers, against PyTorch's own and against their formulas."""

import copy
import io
import pickle

import pytest

import ipuc

from support.modules import torch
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
optim = poptorch.optim


def linear():
    """A module whose gradient is its input."""
    return Weighted(lambda w, x: poptorch.identity_loss(w * x, "sum"))


@pytest.mark.parametrize("library", [optim, torch.optim], ids=["poptorch", "torch"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "foreach": False}),
        ("Adam", {"weight_decay": 0.1, "betas": (0.8, 0.9), "eps": 1e-3}),
        ("AdamW", {"eps": 1e-3}),
        ("RMSprop", {"eps": 1e-3, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ],
)
def test_groups_and_a_scheduler_follow_pytorch(library, name, settings):
    def make(library, module):
        groups = [
            {"params": module.first.parameters(), "lr": 0.03},
            {"params": module.last.parameters()},
        ]
        optimizer = getattr(library, name)(groups, lr=0.1, **settings)
        return optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    expected = copy.deepcopy(module := Classifier())
    (optimizer, scheduler), (theirs, their_scheduler) = (
        make(library, module),
        make(torch.optim, expected),
    )
    model = poptorch.trainingModel(module, optimizer=optimizer)
    for _ in range(3):
        close(model(*(inputs := batch(4)))[1], eager_step(expected, theirs, *inputs))
        scheduler.step()
        their_scheduler.step()
        model.setOptimizer(optimizer)
    same_weights(module, expected)


def dampened(w, gradients):
    velocity = 0
    for g in gradients:
        w = w - 0.1 * (velocity := 0.9 * velocity + 0.75 * g)
    return w


def clipped(w, gradients):
    return w - sum(0.1 * g * min(1, 0.5 / g.norm()) for g in gradients)


def adam(is_corrected, limit=None):
    def steps(w, gradients):
        m = v = 0
        for t, g in enumerate(gradients, 1):
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            a, b = (1 - 0.9**t, 1 - 0.999**t) if is_corrected else (1, 1)
            u = m / a / ((v / b).sqrt() + 1e-8) + 0.01 * w
            w = w - 0.1 * u * (min(w.norm(), limit) / u.norm() if limit else 1)
        return w

    return steps


def tensorflow(w, gradients):
    squares, velocity = 1, 0
    for g in gradients:
        squares = 0.99 * squares + 0.01 * g * g
        w = w - (velocity := 0.5 * velocity + 0.1 * g / (squares + 1e-8).sqrt())
    return w


DAMPENED = {"momentum": 0.9, "dampening": 0.25}


@pytest.mark.parametrize(
    ("kind", "settings", "formula"),
    [
        (optim.SGD, DAMPENED | {"loss_scaling": 64}, dampened),
        (optim.SGD, DAMPENED | {"use_combined_accum": True, "velocity_scaling": 8}, dampened),
        (torch.optim.SGD, DAMPENED, dampened),
        (optim.SGD, {"max_grad_norm": 0.5, "loss_scaling": 64}, clipped),
        (optim.AdamW, {"bias_correction": False}, adam(False)),
        (optim.LAMB, {}, adam(True, 65500)),
        (optim.LAMB, {"bias_correction": False, "max_weight_norm": 0.1}, adam(False, 0.1)),
        (optim.RMSprop, {"use_tf_variant": True, "momentum": 0.5}, tensorflow),
    ],
)
def test_a_step_follows_its_formula(kind, settings, formula):
    eager, gradients = copy.deepcopy(module := linear()), torch.randn(3, 4)
    expected = formula(module.w.detach(), gradients)
    optimizer = kind([module.w], lr=0.1, **settings)
    poptorch.trainingModel(module, options(deviceIterations=3), optimizer)(gradients)
    close(module.w, expected)
    if kind in (optim.LAMB, optim.RMSprop):
        optimizer = kind([eager.w], lr=0.1, **settings)
        for gradient in gradients:
            eager_step(eager, optimizer, gradient)
        close(eager.w, expected)


def test_state_can_be_half_and_sums_stay_float():
    half = {"accum_type": torch.half, "first_order_momentum_accum_type": torch.half}
    optimizer = optim.Adam((module := linear()).parameters(), **half)
    model = poptorch.trainingModel(module, options(Training__gradientAccumulation=2), optimizer)
    with pytest.warns(ipuc.CompileWarning, match="sums are float32"):
        model(torch.ones(2, 4))
    assert model.options.Training.meanAccumulationAndReplicationReductionStrategy.name == "Running"
    state = optimizer.state_dict()["ipu_state"]
    close(
        (state["Accl1___w"], state["Accl2___w"]),
        (torch.full([4], 0.1).half(), torch.full([4], 0.001)),
    )


def test_edits_wait_for_set_optimizer():
    optimizer = optim.SGD((module := linear()).parameters(), 1, momentum=0, loss_scaling=2)
    model, x = poptorch.trainingModel(module, optimizer=optimizer), torch.ones(4)
    start = module.w.detach().clone()
    optimizer.param_groups[0] |= {"lr": 2, "momentum": 0.5}
    model(x)
    close(module.w, start - 1)
    model.setOptimizer(optimizer)
    model(x)
    model.setOptimizer(optim.SGD([module.w], 4, momentum=0.5, loss_scaling=16))
    model(x)
    close(module.w, start - 1 - 2 - 4 * 1.5)


@pytest.mark.parametrize(
    ("first", "second", "error"),
    [
        (lambda w: optim.SGD(w, 1), lambda w: optim.SGD(w, 1, weight_decay=1), poptorch.Error),
        (lambda w: optim.SGD(w, 1), lambda w: optim.SGD(w, 1, loss_scaling=2), poptorch.Error),
        (optim.Adam, lambda w: optim.Adam(w, 1), poptorch.Error),
        (optim.Adam, optim.LAMB, poptorch.Error),
        (optim.Adam, lambda w: optim.Adam(w, accum_type=torch.half), ValueError),
        (torch.optim.AdamW, lambda w: torch.optim.AdamW(w, weight_decay=0), poptorch.Error),
        (lambda w: torch.optim.Adam(w, betas=(0.5, 0.5)), torch.optim.Adam, poptorch.Error),
    ],
)
def test_a_constant_cannot_change(first, second, error):
    model = poptorch.trainingModel(module := linear(), optimizer=first([module.w]))
    model(torch.ones(4))
    with pytest.raises(error, match=r"constant|kind of its optimizer"):
        model.setOptimizer(second([module.w]))


def test_a_hyperparameter_can_be_marked():
    optimizer = optim.SGD((module := linear()).parameters(), 1, dampening=0)
    marks, start = optimizer.variable_attrs, module.w.detach().clone()
    marks.markAsVariable("weight_decay")
    marks.markAsConstant("dampening")
    assert [*map(marks.isConstant, ("lr", "weight_decay", "dampening"))] == [False, False, True]
    (model := poptorch.trainingModel(module, optimizer=optimizer)).compile(torch.zeros(4))
    optimizer.param_groups[0]["weight_decay"] = 0.5
    model.setOptimizer(optimizer)
    model(torch.zeros(4))
    close(module.w, start / 2)


def test_a_weight_in_no_group_trains_with_the_defaults(caplog):
    expected, inputs = copy.deepcopy(module := Classifier()), batch(2)
    groups = [[{"params": m.first.parameters(), "lr": 1}] for m in (module, expected)]
    poptorch.trainingModel(module, optimizer=optim.SGD(groups[0], 0.1))(*inputs)
    theirs = torch.optim.SGD([*groups[1], {"params": expected.last.parameters()}], 0.1)
    eager_step(expected, theirs, *inputs)
    same_weights(module, expected)
    assert "last.bias" in caplog.text


def test_what_is_refused():
    weights = [(module := linear()).w]
    with pytest.raises(ValueError, match="amsgrad"):
        optim.Adam(weights, amsgrad=True)
    with pytest.raises(AssertionError, match="not Adagrad"):
        poptorch.trainingModel(module, optimizer=torch.optim.Adagrad(weights))
    for optimizer, message in (
        (optim.SGD(weights, 1, maximize=True), "maximize"),
        (optim.SGD([linear().w], 1), "not the model's"),
    ):
        with pytest.raises(poptorch.Error, match=message):
            poptorch.trainingModel(module, optimizer=optimizer)(torch.ones(4))
        module.destroy()
    with pytest.raises(RuntimeError, match="ipu_state"):
        optim.SGD(weights, 1).load_state_dict(torch.optim.SGD(weights, 1).state_dict())


def test_the_state_dict_shows_the_device_s_tensors():
    def state_after_a_step(kind, **settings):
        optimizer = kind((module := linear()).parameters(), 0.5, weight_decay=0.0, **settings)
        assert optimizer.state_dict()["ipu_state"] is optimizer.state_dict()["ipu_param"] is None
        poptorch.trainingModel(module, optimizer=optimizer)(torch.ones(4))
        both = (optimizer.state_dict()[key] or {} for key in ("ipu_state", "ipu_param"))
        return {name: x.mean().item() for each in both for name, x in each.items()}

    assert state_after_a_step(optim.SGD, loss_scaling=2) == {
        "lossScaling_FLOAT": 2,
        "scaledLearningRate0___specific___w": 0.25,
        "weightDecayScaleFactor0___specific___w": 1,
    }
    numbers = {
        "lossScaling_FLOAT": 1,
        "learningRate___specific___w": 0.5,
        "weightDecay___specific___w": 0,
    }
    assert state_after_a_step(optim.SGD, momentum=0.9) == numbers | {"Accl___w": 1}
    moments = {"Accl1___w": 0.1, "Accl2___w": 0.001, "Step___w": 1}
    assert state_after_a_step(optim.AdamW) == pytest.approx(numbers | moments, rel=1e-4)


@pytest.mark.parametrize("kind", [optim.AdamW, torch.optim.AdamW])
@pytest.mark.parametrize("way", ["before", "after", "set", "destroy", "pickle"])
def test_training_resumes(kind, way):
    expected = copy.deepcopy(module := Classifier())
    theirs, optimizer = (
        torch.optim.AdamW(expected.parameters(), 0.1),
        kind(module.parameters(), 0.1),
    )
    model, inputs = poptorch.trainingModel(module, optimizer=optimizer), batch(4)
    for _ in range(2):
        model(*inputs)
    torch.save((module.state_dict(), optimizer.state_dict()), file := io.BytesIO())
    weights, state = torch.load(io.BytesIO(file.getvalue()))
    if way == "destroy":
        model.destroy()
        model = poptorch.trainingModel(module, optimizer=optimizer)
    elif way == "pickle" and kind is optim.AdamW:
        module, optimizer = pickle.loads(pickle.dumps((module, optimizer)))
        model = poptorch.trainingModel(module, optimizer=optimizer)
    else:
        optimizer = kind((module := Classifier()).parameters(), 0.7)
        model = poptorch.trainingModel(module, optimizer=optimizer)
        if way != "before":
            model(*inputs)
        optimizer = kind(module.parameters(), 0.3) if way == "set" else optimizer
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
        if way == "set":
            model.setOptimizer(optimizer)
    model(*inputs)
    for _ in range(3):
        eager_step(expected, theirs, *inputs)
    same_weights(module, expected, 1e-4)
    assert optimizer.state_dict()["ipu_state"]["Step___last.bias"] == 3


def test_missing_entries_keep_their_values_and_foreign_ones_are_named():
    optimizer = optim.Adam((module := linear()).parameters())
    (model := poptorch.trainingModel(module, optimizer=optimizer))(torch.ones(4))
    optimizer.load_state_dict(optimizer.state_dict() | {"ipu_state": {"Accl1___w": torch.ones(4)}})
    model(torch.ones(4))
    state = optimizer.state_dict()["ipu_state"]
    close((state["Accl1___w"], state["Accl2___w"]), (torch.ones(4), torch.full([4], 0.001999)))
    optimizer.load_state_dict(optimizer.state_dict() | {"ipu_state": {"Accl1___v": torch.ones(4)}})
    with pytest.raises(poptorch.Error, match="Accl1___v"):
        model(torch.ones(4))


def test_automatic_loss_scaling_skips_an_overflow():
    optimizer = optim.SGD((module := linear().half()).parameters(), 2**-10, loss_scaling=1024)
    model = poptorch.trainingModel(
        module, options(Training__setAutomaticLossScaling=True), optimizer
    )
    start, x = module.w.detach().clone(), torch.full([4], 64.0).half()
    model(x)
    close(module.w, start, 0)
    assert optimizer.state_dict()["ipu_state"]["lossScaleUpdateFactor"] == 0.5
    model(x)
    close(module.w, start - 1 / 16, 1e-3)
