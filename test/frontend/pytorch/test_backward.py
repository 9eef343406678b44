"""Gradients stop, turn and bend where those of eager PyTorch do, or the module is refused."""

import numpy as np
import pytest

import ipuc

from support.modules import STRICT, F, Function, Lambda, assert_close, assert_steps, nn, torch

pytestmark = STRICT
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
CASES, REFUSED = {}, {}


def case(function):
    CASES[function.__name__] = function
    return function


def refused(words):
    return lambda function: REFUSED.setdefault(function.__name__, (function, words))


def module_of(function):
    def loss(linear, x):
        y = function(linear, x)
        return (y * torch.linspace(0.5, 1.5, y.numel()).reshape(y.shape)).sum() * 0.1

    return Lambda(loss)


@case
def detach(f, x):
    return (y := f(x)) * y.detach()


@case
def detach_in_place(f, x):
    return f(x) * f(x * 2).detach_()


@case
def data(f, x):
    return (y := f(x)) * y.data


@case
def detached_weight(f, x):
    return f(x) + F.linear(x, f.weight.detach()).square()


@case
def no_grad(f, x):
    with torch.no_grad():
        target = f(x * 2)
    return (f(x) - target).square()


@case
def grad_enabled_inside_no_grad(f, x):
    with torch.no_grad():
        a = f(x)
        with torch.enable_grad():
            b = f(x * 3)
    return a * b


@case
def inference_mode(f, x):
    with torch.inference_mode():
        target = f(x * 2).reshape(4, 3).reshape(3, 4)
    return f(x) * target.clone()


@case
def no_grad_inside_autocast(f, x):
    y = f(x)
    with torch.autocast("cpu", enabled=False), torch.no_grad():
        z = y * 3
    return y * z


@case
def view_under_no_grad(f, x):
    y = f(x)
    with torch.no_grad():
        flat = y.view(-1)
    return y * flat.view(3, 4)


@case
def write_to_detached_result(f, x):
    target = f(x * 2).detach()
    target *= 0.9
    target += x
    return (f(x) - target).square()


@case
def write_under_no_grad(f, x):
    y = f(x) + 1
    with torch.no_grad():
        y.mul_(3)
        y[0].zero_()
    return y.square()


@case
def write_through_data(f, x):
    y = f(x) + 1
    y.data.clamp_(0.5, 1.5)
    return y.square()


@case
def new_data(f, x):
    y = f(x) + 1
    y.data = y.data.sign()
    return y * f(x)


@case
def live_write_into_detached(f, x):
    z = f(x).detach()
    z[1] += f(x * 2)[0]
    return z.square()


@case
def live_write_into_views(f, x):
    z = torch.zeros(3, 4)
    first = z[0]
    first += f(x)[2]
    z[:, 1].mul_(2).add_(f(x * 2)[:, 0])
    return z.square() + first


@case
def new_leaf(f, x):
    return f(x) * f(x).detach().requires_grad_().square()


@case
def item(f, x):
    return f(x) * f(x).sum().item()


@case
def gradient_inside_forward(f, x):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(f(x).tanh().sum(), x, create_graph=True)
    return slope.square() + f(x)


@case
def transforms(f, x):
    slope = torch.func.grad(lambda x: f(x).tanh().sum())(x)
    return torch.vmap(f)(x) * torch.func.jvp(f, (x,), (x,))[1] + slope


@case
def distribution(f, x):
    return torch.distributions.Normal(f(x), f(x * 2).exp()).log_prob(x)


@case
def scalar_tensors_as_numbers(f, x):
    return f(x)[x.argmax() % 3] * torch.tensor([f(x)[0, 0], x[1, 1], 1, 2])


@case
def fake_quantisation(f, x):
    y = torch.fake_quantize_per_tensor_affine(f(x), 0.1, 1, -8, 7)
    scales, zeros = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0, 1, 2], dtype=torch.int32)
    return y * torch.fake_quantize_per_channel_affine(f(x), scales, zeros, 0, -4, 3)


@case
def branch(f, x):
    return torch.cond(x.sum() > 0, lambda x: f(x).sin(), lambda x: f(x).detach() * f(x), (x,))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.factor * gradient, None


reverse = Reverse.apply


@case
def reversed_beside_a_plain_path(f, x):
    return reverse(y := f(x), 2.0).square() + y.sin()


@case
def reversed_weight(f, x):
    return F.linear(x, reverse(f.weight, 1.0), f.bias).square() + f(x)


class Binarise(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.sign()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output)

    @staticmethod
    def backward(ctx, gradient):
        x, y = ctx.saved_tensors
        gradient = gradient.clone()
        gradient[x.abs() > 0.5] = 0
        return gradient * (y + 2)


@case
def saved_tensors(f, x):
    return Binarise.apply(Binarise.apply(f(x)) * f(x * 2)) * f(x)


class Several(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, unread):
        ctx.mark_non_differentiable(order := a.argsort())
        return a + b, order, a * b, a - b

    @staticmethod
    def backward(ctx, first, _, second, unused):
        return first * 2 + unused, None, second.clamp(-0.1, 0.1)


@case
def several_results(f, x):
    total, order, product, _ = Several.apply(f(x), f(x * 2), f(x)[0])
    return total.relu_() * order + product.square()


class Dirty(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.mul_(2))
        return x

    backward = staticmethod(lambda ctx, gradient: gradient * 7)


@case
def dirty(f, x):
    Dirty.apply(y := f(x) + 1)
    return y.square()


class Opaque(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())


@case
def no_backward_off_the_way_to_the_loss(f, x):
    return f(x) * Opaque.apply(f(x * 9)).detach()


@case
def hook(f, x):
    (y := f(x)).register_hook(lambda gradient: gradient.clamp(-0.05, 0.05))
    return y.relu_().square()


@case
def hooks_after_a_use_and_in_order(f, x):
    early = (y := f(x)).t().sin().t()
    y.register_hook(lambda gradient: gradient * later.detach())
    y.register_hook(lambda gradient: gradient + 1)
    y.register_hook(lambda gradient: gradient * 100).remove()
    later = y.cos()
    return early + later


@case
def hook_on_a_view(f, x):
    (row := (y := f(x))[1]).register_hook(torch.neg)
    return y.square() + row.sin()


@case
def checkpoints(f, x):
    y = checkpoint(lambda x: f(x).tanh(), f(x), use_reentrant=True)
    return checkpoint(lambda x: reverse(f(x), 1.0).tanh(), y, use_reentrant=False)


@case
def reentrant_checkpoint_of_an_input_that_needs_no_gradient(f, x):
    return f(x) * checkpoint(f, x, use_reentrant=True)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("name", CASES)
def test_a_step_is_pytorchs(name):
    assert_steps(module_of(CASES[name]), {"x": torch.randn(3, 4)}, steps=2)


@pytest.mark.parametrize(
    "options",
    [{"loss_scaling": 1024}, {"ipus": 2}, {"precision": "float16"}, {"recompute": True}],
    ids=str,
)
@pytest.mark.parametrize("name", ["hook", "saved_tensors", "several_results"])
def test_a_rule_sees_the_true_gradients_under_other_options(name, options):
    tolerance = 2e-3 if "precision" in options else 1e-4
    assert_steps(module_of(CASES[name]), {"x": torch.randn(3, 4)}, 1, tolerance, **options)


@pytest.mark.parametrize("options", [{"replicas": 2}, {"micro_batches": 2, "ipus": 2}], ids=str)
def test_a_hook_acts_on_each_batch(options):
    module, x = module_of(lambda f, x: hook(f, f(x))), torch.randn(2, 3, 4)
    exe = ipuc.compile(module, example_inputs=x[0], optimizer=ipuc.SGD(1), tiles=4, **options)
    exe.run({"x": x})
    for batch in x:
        module(batch).backward()
    weight = module.linear.weight
    assert_close(exe.weights()["linear.weight"], weight - weight.grad / 2)


def test_hooks_on_weights_and_modules_are_followed():
    module = module_of(lambda f, x: f(f(x.requires_grad_()).tanh()))
    module.linear.weight.register_hook(lambda gradient: gradient * torch.eye(4))
    module.linear.register_full_backward_hook(lambda _, given, got: (given[0] * 3 + got[0],))
    module.linear.register_full_backward_pre_hook(lambda _, got: (got[0].clamp(max=0.1),))
    assert_steps(module, {"x": torch.randn(3, 4)})


def test_a_hook_that_only_looks_is_warned_of():
    def watched(f, x):
        (y := f(x)).register_hook(lambda gradient: None)
        return y

    with pytest.warns(ipuc.CompileWarning, match="returns nothing.*gradients"):
        assert_steps(module_of(watched), {"x": torch.randn(3, 4)})


@refused("detached alias")
def live_write_to_an_alias_of_what_is_read_later(f, x):
    (y := f(x) + 1).detach().mul_(f(x))
    return y


@refused("`.data` of a tensor that ExpBackward0 has kept")
def data_of_a_saved_tensor(f, x):
    (y := f(x).exp()).data.clamp_(max=1)
    return y


@refused("calls backward")
def backward_inside_forward(f, x):
    f(x := x.clone().requires_grad_()).exp().sum().backward()
    return f(x.grad)


@refused("hooks on saved tensors")
def hooks_on_saved_tensors(f, x):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, torch.Tensor.float):
        return f(x).exp()


@refused("hook on the node")
def hook_on_a_node(f, x):
    (y := f(x).exp()).grad_fn.register_hook(lambda given, got: (given[0] * 2,))
    return y


@refused("shares its memory")
def write_beside_a_hooked_view(f, x):
    (row := (y := f(x) + 1)[0]).register_hook(torch.neg)
    return y.mul_(2) + row


@refused("changes the weight 'linear.weight'")
def changed_weight(f, x):
    f.weight.data.clamp_(-0.1, 0.1)
    return f(x)


@refused("Python needs a value")
def hook_that_branches(f, x):
    (y := f(x)).register_hook(lambda gradient: gradient if gradient.sum() > 0 else -gradient)
    return y


@refused("a backward cannot use the host")
def hook_without_a_translation(f, x):
    (y := f(x)).register_hook(torch.special.bessel_j0)
    return y


@refused("no tensor but its gradients")
def hook_that_stores(f, x):
    total = torch.zeros(3, 4)
    (y := f(x)).register_hook(lambda gradient: total.add_(gradient))
    return y


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_followed_is_refused(name):
    function, words = REFUSED[name]
    options = {"example_inputs": torch.randn(3, 4), "optimizer": ipuc.SGD(1), "tiles": 4}
    with pytest.raises(ipuc.UnsupportedError, match=words):
        ipuc.compile(module_of(function), **options)


KINKS = {
    "hardtanh": F.hardtanh,
    "relu6": F.relu6,
    "clamp": lambda x: x.clamp(-1, 1) + x.clamp(min=0) + x.clamp(x[:1], x[1:2]),
    "max": lambda x: x.max(1).values + x.amax(1) + x.min(1)[0] + x.max(),
    "median": lambda x: x.median() + x.median(1).values.sum(),
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "shrinks": lambda x: F.softshrink(x, 1) + F.hardshrink(x, 1) + F.threshold(x, 0, 0),
    "elus": lambda x: F.elu(x, 2) + F.selu(x) + F.celu(x, 2) + F.leaky_relu(x) + F.softplus(x),
    "losses": lambda x: F.smooth_l1_loss(x, x * 0) + F.l1_loss(x, x * 0) + F.huber_loss(x, x * 0),
    "norms": lambda x: x[:, 3:5].norm(dim=1) + x.norm(1, 1) + x.norm(np.inf, 1) + x[:, 3:5].std(1),
    "normalize": lambda x: F.normalize(x[:, 3:5] * 1e-9, eps=1e-3),
    "pools": lambda x: F.max_pool1d(x, 2, 1).sum() + F.adaptive_max_pool1d(x, 4).sum(),
    "angle": lambda x: torch.atan2(x[0], x[1]),
    "logs": lambda x: F.logsigmoid(x * 40) + x.logsumexp(1, True) + torch.logaddexp(x, x[:1]),
}


@pytest.mark.parametrize("name", KINKS)
def test_the_slope_at_a_kink_or_a_tie_is_pytorchs(name):
    module = Function(lambda x: KINKS[name](x).sum())
    x = torch.tensor([[-3.0, -3, -1, 0, 0, 1, 3, 6, 6], [6, 1, -1, 0, 0, -3, 3, 6, 0.5]])
    exe = ipuc.compile(module, example_inputs=x, loss="loss", gradients=["xs_0"], tiles=4)
    module(x.requires_grad_()).backward()
    for checked in (False, True):
        assert_close(exe.run({"xs_0": x}, checked)["Gradient___xs_0"], x.grad)


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_a_checkpointed_block_is_recomputed(is_reentrant):
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Linear(8, 8)
            blocks = (
                nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 8)) for _ in range(6)
            )
            self.blocks = nn.ModuleList(blocks)

        def forward(self, x):
            x = self.stem(x)
            for block in self.blocks:
                x = x + checkpoint(block, x, use_reentrant=is_reentrant)
            return x.square().mean()

    inputs = {"x": torch.randn(256, 8)}
    recomputed = assert_steps(Deep(), inputs).report()["recomputed_nodes"]
    assert "blocks.0.1/tanh" in recomputed
    assert not assert_steps(Deep(), inputs, recompute=False).report()["recomputed_nodes"]


def test_a_frozen_weight_an_input_and_a_submodules_result_have_gradients_if_asked():
    module, x = module_of(lambda f, x: f(x).square()).requires_grad_(False), torch.randn(3, 4)
    names = ["linear.weight", "x", "linear"]
    exe = ipuc.compile(module, example_inputs=x, loss="loss", gradients=names, tiles=4)
    found, kept = exe.run({"x": x}), []
    module.linear.register_forward_hook(lambda _, __, y: kept.append(y) or y.retain_grad())
    module.requires_grad_()(x.requires_grad_()).backward()
    for name, tensor in zip(names, (module.linear.weight, x, *kept), strict=True):
        assert_close(found[f"Gradient___{name}"], tensor.grad, name)


def test_an_embedding_spares_its_padding_and_scales_by_frequency():
    class Words(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 3, padding_idx=1, scale_grad_by_freq=True)

        def forward(self, words):
            return (self.table(words) - 1).square().mean()

    assert_steps(Words(), {"words": torch.tensor([[0, 1, 2, 2], [2, 1, 4, 0]])})


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("targets", [[[1, 1, 2], [3, 0, 0], [2, 2, 2]], [1, 1, 2, 3, 2, 2, 2]])
def test_ctc_loss_takes_its_lengths_at_run_time(targets, reduction):
    def forward(scores, targets, times, sizes):
        return F.ctc_loss(scores, targets, times, sizes, 0, reduction, True).square().sum()

    scores = torch.randn(6, 3, 4).log_softmax(2).requires_grad_()
    inputs = scores, *map(torch.tensor, (targets, [6, 3, 4], [3, 1, 3]))
    asked = {"example_inputs": inputs, "loss": "loss", "gradients": ["xs_0"], "tiles": 4}
    exe, given = (
        ipuc.compile(Function(forward), **asked),
        {f"xs_{n}": x for n, x in enumerate(inputs)},
    )
    for checked in False, True:
        found = exe.run(given, checked)
        assert_close(found["loss"], loss := forward(*inputs))
        assert_close(found["Gradient___xs_0"], torch.autograd.grad(loss, scores)[0])
    with pytest.raises(ipuc.ExecutionError, match="7"):
        exe.run(given | {"xs_2": torch.tensor([7, 3, 4])})
