"""What a plain module can say from within its `forward`."""

import pytest

import ipuc

from support import ipus_by_node
from support.modules import STRICT, Lambda, assert_close, assert_computes, torch

pytestmark = STRICT
marks = pytest.importorskip("ipuc.pytorch")


def gradient(module, loss):
    return torch.autograd.grad(loss, module.linear.weight)[0]


def test_a_mark_names_a_loss_that_is_not_returned():
    def forward(linear, x):
        hidden = marks.mark(linear(x), "hidden")
        hidden.register_hook(lambda g: 2 * g)
        marks.mark(hidden.square().sum(), "cost")
        return x + 1

    module, x = Lambda(forward), torch.randn(2, 4)
    asked = {"loss": "cost", "outputs": ["hidden"], "gradients": ["linear.weight"]}
    found = ipuc.compile(module, example_inputs=x, tiles=4, **asked).run({"x": x})
    assert_close(found["hidden"], hidden := module.linear(x))
    assert_close(found["Gradient___linear.weight"], gradient(module, 2 * hidden.square().sum()))


def test_a_name_marks_one_tensor():
    module = Lambda(lambda linear, x: marks.mark(marks.mark(x, "a"), "a"))
    with pytest.raises(ipuc.InvalidInputError, match="two tensors are marked as 'a'"):
        ipuc.compile(module, example_inputs=torch.ones(4))


def test_scopes_place_and_name_ops():
    def forward(linear, x):
        with ipuc.ipu_scope("/device:IPU:1"), marks.name_scope("late"):
            x = x.exp()
        return linear(x)

    module, x = Lambda(forward), torch.randn(2, 4)
    assert_computes(module, (x,), ipus=2)
    with ipuc.ipu_scope("/device:IPU:5"):
        report = ipuc.compile(module, example_inputs=x, ipus=2, tiles=4).report()
    assert ipus_by_node(report) == {"late/exp": 1, "linear/linear": 0}


def test_a_checkpoint_turns_recomputation_on():
    def forward(linear, x):
        for _ in range(3):
            x = linear(x).sin().exp().cos().sinh().atan()
            marks.checkpoint()
        return x.sum()

    module, x = Lambda(forward), torch.randn(64, 4)
    exe = ipuc.compile(module, example_inputs=x, loss="loss", gradients=["linear.weight"], tiles=4)
    assert exe.report()["recomputed_nodes"]
    assert_close(exe.run({"x": x})["Gradient___linear.weight"], gradient(module, module(x)))


def test_a_loop_is_unrolled_for_its_gradient():
    module = Lambda(lambda linear, x: marks.repeat(3, lambda h: linear(h).tanh(), x)[0].sum())
    assert_computes(module, (x := torch.randn(2, 4),))
    exe = ipuc.compile(module, example_inputs=x, loss="loss", gradients=["linear.weight"], tiles=4)
    assert_close(exe.run({"x": x})["Gradient___linear.weight"], gradient(module, module(x)))


def test_a_callback_runs_in_each_trip_of_a_loop():
    def step(h):
        return marks.callback(lambda a: torch.from_numpy(a.numpy()[::-1].cumsum()), h) / 2

    assert_computes(Lambda(lambda linear, x: marks.repeat(3, step, x)[0]), (torch.randn(4),))


def test_no_gradient_is_lost_in_a_callback():
    module = Lambda(lambda linear, x: (marks.callback(torch.sin, y := linear(x)) * y).sum())
    with pytest.raises(ipuc.UnsupportedError, match="host"):
        ipuc.compile(module, example_inputs=torch.ones(4), optimizer=ipuc.SGD(1))
