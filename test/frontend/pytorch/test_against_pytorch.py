"""The CTC loss and the adaptive optimizers, for which PyTorch gives the expected values."""

import numpy as np
import pytest

import ipuc
from ipuc import popart

from support import RANDOM, make_model, node, normal
from support.popart import Script, gradient

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("reduction", popart.ReductionType)
@pytest.mark.parametrize(("blank", "zero_infinity"), [(0, False), (4, True)])
def test_the_ctc_loss_and_its_gradient(reduction, blank, zero_infinity):
    x = torch.tensor(3 * normal(12, 5, 5)).log_softmax(-1).requires_grad_()
    targets = RANDOM.integers(1, 4, (5, 4)).astype(np.uint32)
    targets[0] = 2  # repeats need blanks between them
    lengths = np.uint32([12, 9, 3 if zero_infinity else 8, 1, 7]), np.uint32([4, 2, 4, 1, 0])
    name = {"NoReduction": "none"}.get(reduction.name, reduction.name.lower())
    integers = (torch.tensor(each.astype(int)) for each in (targets, *lengths))
    expected = torch.nn.functional.ctc_loss(x, *integers, blank, name, zero_infinity)
    expected.mean().backward()
    script = Script()
    operands = script.inputs(x.detach().numpy(), targets, *lengths)
    loss = script.builder.aiGraphcore.ctcloss(
        operands, reduction, blank, zeroInfinity=zero_infinity
    )
    assert script.builder.getTensorShape(loss) == list(expected.shape)
    wanted = {loss: expected.detach().numpy(), gradient(operands[0]): x.grad.numpy()}
    script.check(wanted, atol=2e-5, train=True)


@pytest.mark.parametrize(
    ("ours", "theirs", "settings"),
    [
        (ipuc.AdaGrad, "Adagrad", {"weight_decay": 0.1}),
        (ipuc.RMSProp, "RMSprop", {}),
        (ipuc.RMSProp, "RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
        (ipuc.AdaDelta, "Adadelta", {"weight_decay": 0.1}),
    ],
)
def test_an_adaptive_optimizer_with_its_defaults(ours, theirs, settings, tmp_path):
    w = torch.tensor(normal(6), requires_grad=True)
    nodes = [node("Mul", "x w", "y"), node("ReduceSumSquare", "y", "loss", keepdims=0)]
    model = make_model(nodes, {"x": (6,)}, w=w.detach().numpy())
    exe = ipuc.compile(model, loss="loss", optimizer=str(ours(**settings)), tiles=2)
    optimizer = getattr(torch.optim, theirs)([w], **settings)
    for number, x in enumerate(normal(8, 6)):
        exe.run({"x": x}, checked=bool(number % 2))
        exe.save(tmp_path / "m.ipux")
        exe = ipuc.load(tmp_path / "m.ipux")
        optimizer.zero_grad()
        (torch.tensor(x) * w).square().sum().backward()
        optimizer.step()
    np.testing.assert_allclose(exe.weights()["w"], w.detach(), 1e-4, 1e-6)
