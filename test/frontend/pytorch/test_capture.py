"""What a capture keeps of a module, what it leaves alone, and what it says when it fails."""

import copy
import inspect
import subprocess
import sys
import threading

import numpy as np
import pytest

import ipuc

from support.modules import (
    STRICT,
    F,
    Function,
    Lambda,
    assert_close,
    assert_computes,
    assert_steps,
    nn,
    torch,
)

pytestmark = STRICT


class Stateful(nn.Module):
    """Changes a tensor of its own in each way that there is."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.instance = nn.InstanceNorm1d(2, track_running_stats=True)
        for name in ("added", "assigned", "through_data", "rows"):
            self.register_buffer(name, torch.randn(4, 3))
        self.register_buffer("calls", torch.tensor(0))
        self.hidden, self.seen = torch.zeros(4, 3), None

    def forward(self, x):
        y = self.seen = self.norm(self.linear(x)) - self.norm(self.linear(x * 3 + 1) * self.hidden)
        y = y + self.instance(y.view(2, 2, 3)).view(4, 3)
        self.hidden = (self.hidden + y).detach().tanh()
        with torch.no_grad():
            self.added += y
            self.rows[self.calls % 4] = y[0]
        self.assigned = self.assigned * 0.5 + y.detach()
        self.through_data.data = self.through_data * 0.5 + x
        self.calls += 1
        return (y * (self.added + self.assigned + self.through_data + self.rows)).mean() * 0.1


@pytest.mark.parametrize("trains", [False, True])
def test_what_forward_changes_is_state(trains, tmp_path):
    module, inputs = Stateful(), {"x": torch.randn(4, 3)}
    fresh = copy.deepcopy(module)
    if trains:
        exe = assert_steps(module, inputs, steps=2)
    else:
        exe = ipuc.compile(module, example_inputs=inputs, tiles=4)
        for checked in (False, True):
            assert_close(exe.run(inputs, checked)["output"], module(**inputs))
    exe.save(tmp_path / "m.ipux")
    exe = ipuc.load(tmp_path / "m.ipux")
    exe.copy_weights_to(fresh)
    assert fresh.norm.num_batches_tracked == 4
    torch.testing.assert_close(fresh.state_dict(), module.state_dict(), atol=1e-4, rtol=1e-4)
    expected = module(**inputs)
    assert_close(next(iter(exe.run(inputs).values())), expected, tolerance=1e-3)
    assert_close(fresh(**inputs).detach().numpy(), expected, tolerance=1e-3)


def test_replicas_share_their_statistics_and_keep_their_other_buffers():
    module, x = Stateful(), torch.randn(2, 4, 3)
    exe = ipuc.compile(module, example_inputs=x[0], optimizer=ipuc.SGD(0), replicas=2, tiles=4)
    exe.run({"x": x})
    twins = [copy.deepcopy(module) for _ in x]
    for twin, batch in zip(twins, x, strict=True):
        twin(batch)
    for own, twin in zip(exe.replica_weights(), twins, strict=True):
        assert_close(own["added"], twin.added)
        assert_close(own["norm.running_var"], sum(each.norm.running_var for each in twins) / 2)


def test_micro_batches_change_the_buffers_in_turn():
    module, x = Stateful(), torch.randn(3, 4, 3)
    exe = ipuc.compile(module, example_inputs=x[0], micro_batches=3, tiles=4)
    assert_close(exe.run({"x": x})["output"], torch.stack(list(map(module, x))))


def test_a_capture_leaves_the_module_as_it_was():
    module = Stateful()
    module.log = []
    module.linear.register_forward_hook(lambda _, __, y: module.log.append(y))
    before, tensors = copy.deepcopy(module.state_dict()), module.state_dict(keep_vars=True)
    random = torch.get_rng_state()
    ipuc.compile(module, example_inputs=torch.ones(4, 3), optimizer=ipuc.SGD(1), tiles=4)
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert all(x is tensors[name] for name, x in module.state_dict(keep_vars=True).items())
    assert (module.seen, module.log, module.hidden.abs().sum()) == (None, [], 0)
    assert all(x.grad is None for x in module.parameters())
    assert torch.equal(torch.get_rng_state(), random)


def test_another_thread_does_not_notice_a_capture():
    found, x = [], torch.randn(3, 4)

    def elsewhere():
        y = torch.utils.checkpoint.checkpoint(module.linear, x, use_reentrant=False)
        (slope,) = torch.autograd.grad(y.sum(), module.linear.bias)
        found.extend([torch.compiler.is_compiling(), type(y), slope.tolist()])

    def function(linear, x):
        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()
        return linear(x).sum()

    ipuc.compile(module := Lambda(function), example_inputs=x, optimizer=ipuc.SGD(1), tiles=4)
    assert found == [False, torch.Tensor, [3, 3, 3, 3]]


class Remembering(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.memory = function, None

    def forward(self, x):
        y, self.memory = self.function(x, self.memory)
        return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x, step: (x * (step or 1), (step or 1) + 1),
        lambda x, step: (x * torch.tensor(step or 1), (step or 1) + 1),
        lambda x, last: (x if last is None else x + last, x),
        lambda x, count: (x * (count := torch.ones(()) if count is None else count + 1), count),
    ],
)
def test_python_state_that_decides_a_result_is_refused(function):
    with pytest.raises(ipuc.UnsupportedError, match=r"forward changes 'memory'.*buffer"):
        ipuc.compile(Remembering(function), example_inputs=torch.ones(2), tiles=4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, step: (x * 2, (step or 0) + 1),
        lambda x, total: (x * 2, x if total is None else total + x),
        lambda x, table: (x * (table := torch.arange(2).cos() if table is None else table), table),
    ],
)
def test_python_state_that_decides_nothing_is_no_obstacle(function):
    assert_computes(Remembering(function), {"x": torch.randn(2)})


def test_python_may_read_what_no_input_decides():
    def function(linear, x):
        scale = torch.arange(5).cumsum(0)[-1].item() + int(np.asarray(torch.ones(2)).sum())
        return linear(x) * scale if linear.bias.abs().sum() > 0 else x

    assert_computes(Lambda(function), {"x": torch.randn(3, 4)})


def test_a_buffer_that_changes_cannot_be_read_in_python():
    with pytest.raises(ipuc.UnsupportedError, match="Python needs a value"):
        ipuc.compile(nn.BatchNorm1d(2, momentum=None), example_inputs=torch.ones(3, 2))


def test_weights_that_overlap_cannot_be_trained():
    module = Lambda(lambda linear, x: (linear(x) * linear.first).sum())
    module.linear.register_buffer("first", module.linear.weight.detach()[0])
    assert_computes(module, {"x": torch.randn(3, 4)})
    with pytest.raises(ipuc.UnsupportedError, match=r"'linear.first' and 'linear.weight' share"):
        ipuc.compile(module, example_inputs=torch.ones(3, 4), optimizer=ipuc.SGD(1))


def test_only_the_branch_that_is_taken_runs():
    def function(x, index):
        return torch.cond(
            index < len(x), lambda x, i: x[i[None]] * 2, lambda x, i: -x[:1], (x, index)
        )

    for index in (1, 9):
        assert_computes(Function(function), (torch.randn(3), torch.tensor(index)))


class Block(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_a_failure_names_the_module_the_line_and_the_remedy(capfd):
    with pytest.raises(ipuc.UnsupportedError) as caught:
        ipuc.compile(nn.Sequential(nn.ReLU(), nn.Sequential(Block())), example_inputs=torch.ones(2))
    cause, place, code = str(caught.value).splitlines()
    assert "module '1.0' of Sequential" in cause and "torch.where or torch.cond" in cause
    assert place == f"  at {__file__}:{inspect.getsourcelines(Block.forward)[1] + 1}"
    assert code == "  return x if x.sum() > 0 else -x"
    assert capfd.readouterr() == ("", "")


def test_a_report_and_a_runs_error_name_the_module_and_the_line():
    module = nn.Sequential(Lambda(lambda f, x: f(x)[x[0].long()]))
    line = f"test_capture.py:{inspect.currentframe().f_lineno - 1}"
    exe = ipuc.compile(module, example_inputs=torch.ones(3, 4), outputs=["0.linear"], tiles=4)
    node = next(x for x in exe.report()["nodes"] if x["op"] == "aten.linear")
    assert (node["name"], node["scope"], node["line"]) == (
        "0.linear/linear",
        "0/0.linear/aten.linear",
        line,
    )
    assert_close(
        exe.run({"input": torch.ones(3, 4)})["0.linear"], module[0].linear(torch.ones(3, 4))
    )
    with pytest.raises(ipuc.ExecutionError, match=f"'0/index' \\(aten.index at {line}\\)"):
        exe.run({"input": torch.full((3, 4), 7.0)})


def test_an_op_without_a_translation_runs_in_pytorch_also_after_loading(tmp_path):
    module, inputs = (
        Lambda(lambda f, x: torch.linalg.inv(f(x)).tanh().sum()),
        {"x": torch.randn(4, 4)},
    )
    with pytest.warns(ipuc.CompileWarning, match="aten.linalg_inv_ex.*PyTorch runs it"):
        exe = assert_computes(module, inputs)
    with pytest.raises(ipuc.ExecutionError, match="singular"):
        exe.run({"x": torch.zeros(4, 4)})
    with pytest.raises(ipuc.UnsupportedError, match="no form in ONNX"):
        exe.to_onnx()
    with pytest.raises(ipuc.UnsupportedError, match="no translation"):
        ipuc.compile(module, example_inputs=inputs, host_fallback=False)
    exe.save(path := tmp_path / "m.ipux")
    given = {"x": inputs["x"].tolist()}
    script = f"import ipuc; print(ipuc.load({str(path)!r}).run({given})['output'])"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(module(**inputs).item(), rel=1e-3)
    with pytest.warns(ipuc.CompileWarning, match="PyTorch runs it"):
        assert_steps(module, inputs, tolerance=1e-3)


def test_a_gradient_that_would_need_the_host_is_refused_by_its_node():
    module = Lambda(lambda f, x: torch.linalg.solve(f(x), x).sum())
    with (
        pytest.warns(ipuc.CompileWarning),
        pytest.raises(ipuc.UnsupportedError, match=r"aten\._linalg_solve_ex.*has no gradient"),
    ):
        ipuc.compile(module, example_inputs=torch.eye(4), optimizer=ipuc.SGD(1), tiles=4)


@pytest.mark.parametrize(
    "name", ["aten.from_file.default", "aten.save.default", "os.system.default"]
)
def test_a_file_can_name_no_other_code_than_an_op_on_tensors(name):
    from ipuc.evaluator.pytorch import run_op

    with pytest.raises(ipuc.UnsupportedError, match="is no op on tensors"):
        run_op(name, arguments="{}")


def test_extents_and_numbers_that_the_data_decide_go_to_the_host():
    def function(x):
        picked, count = x[x > 0], (x < 0).sum().item()
        return picked.exp().mean() * count, torch.ones(picked.shape[0] * 2 + 1), x / x.max().item()

    with pytest.warns(ipuc.CompileWarning, match="run on the host"):
        exe = assert_computes(module := Function(function), (torch.randn(3, 4),))
    x = torch.randn(3, 4) + 1
    for actual, expected in zip(exe.run({"xs_0": x}).values(), module(x), strict=True):
        assert_close(actual, expected)


def test_a_random_op_on_the_host_follows_the_programs_seed():
    with pytest.warns(ipuc.CompileWarning, match="poisson"):
        exe = ipuc.compile(Function(torch.poisson), example_inputs=torch.ones(500), tiles=4)
    first, second = (exe.run({"xs_0": torch.full((500,), 9.0)})["output"] for _ in range(2))
    exe.set_seed(0)
    assert (first != second).any() and first.mean() == pytest.approx(9, abs=0.6)
    np.testing.assert_array_equal(exe.run({"xs_0": torch.full((500,), 9.0)})["output"], first)


def test_a_module_that_torch_compile_has_wrapped_trains_as_the_plain_one_does():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(4, 4))

        def forward(self, x):
            return F.relu(x @ self.weight.t()[:, :2]).square().mean()

    module, x = Net(), torch.randn(3, 4)
    exe = ipuc.compile(
        torch.compile(module), example_inputs={"x": x}, optimizer=ipuc.SGD(1), tiles=4
    )
    exe.run({"x": x})
    module(x).backward()
    assert_close(*exe.weights().values(), module.weight - module.weight.grad)


def test_a_capture_ignores_the_callers_modes():
    module, x = Lambda(lambda f, x: (f(x) + torch.ones(4)).square().mean()), torch.randn(3, 4)
    with torch.inference_mode(), torch.device("meta"):
        exe = ipuc.compile(
            module, example_inputs=x, loss="loss", gradients=["linear.bias"], tiles=4
        )
    module(x).backward()
    assert_close(exe.run({"x": x})["Gradient___linear.bias"], module.linear.bias.grad)
