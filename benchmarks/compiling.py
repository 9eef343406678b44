"""Measures `ipuc compile` as a whole process, beside IREE's import and compile for this CPU."""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import onnx
from measure import shapes_of
from processes import NOT_INSTALLED, SCRIPTS, CommandFailed, Cost, cost_of, in_new_process

IREE_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
IREE_OLDEST_OPSET = 17
ROUNDS = 3
"""The first also compiles the Python code to bytecode."""


def _weight_megabytes(path: Path) -> float:
    weights = onnx.load(path).graph.initializer
    return sum(onnx.numpy_helper.to_array(weight).nbytes for weight in weights) / 1e6


def _write_with_fixed_shapes(path: Path, copy: Path) -> int:
    """Writes a copy of the model with the shapes that ipuc is given, and returns its opset."""
    model, shapes = onnx.load(path, load_external_data=False), shapes_of(path)
    for value in model.graph.input:
        if value.name in shapes:
            for dim, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
                dim.dim_value = size
    copy.write_bytes(model.SerializeToString())
    return next(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))


def _iree_cost(path: Path, tools: Path | None, folder: Path) -> Cost | str:
    """The time and memory of IREE's import and compilation, or the reason why it did not run."""
    importer = shutil.which("iree-import-onnx", path=tools)
    compiler = shutil.which("iree-compile", path=tools)
    if importer is None or compiler is None:
        return NOT_INSTALLED
    fixed, imported = folder / "model.onnx", folder / "model.mlir"
    opset = in_new_process(_write_with_fixed_shapes, path, fixed)
    upgrade = [f"--opset-version={IREE_OLDEST_OPSET}"] if opset < IREE_OLDEST_OPSET else []
    try:
        first = cost_of(importer, fixed, *upgrade, "--data-dir", path.parent, "-o", imported)
        second = cost_of(compiler, imported, *IREE_FLAGS, "-o", folder / "model.vmfb")
    except CommandFailed as failure:
        print(f"{path}: {failure}", *failure.__notes__, sep="\n", file=sys.stderr)
        return str(failure)
    return Cost(first.seconds + second.seconds, max(first.megabytes, second.megabytes))


def _with_bytecode(folder: Path) -> dict[str, str]:
    """An environment in which Python keeps its bytecode in `folder`.

    pip compiles a package as it installs it, but not a checkout, which may never get any bytecode.
    """
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return kept | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}


def _ipuc_cost(command: Path, path: Path, folder: Path) -> Cost:
    shapes = [f"--shape={name}={'x'.join(map(str, s))}" for name, s in shapes_of(path).items()]
    saved = folder / "model.ipux"
    cost = cost_of(command, "compile", path, *shapes, "-o", saved, env=_with_bytecode(folder))
    saved.unlink()
    return cost


def compile_figures(
    path: Path, iree_tools: Path | None, other_ipuc: Path | None = None
) -> dict[str, str]:
    """One model's column of the table of compile times. Each is the best of alternating rounds.

    `other_ipuc` is the `ipuc` command of another version, to compare with as well.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compilers = {
            "ipuc": partial(_ipuc_cost, SCRIPTS / "ipuc", path, folder),
            "IREE": partial(_iree_cost, path, iree_tools, folder),
        }
        if other_ipuc is not None:
            compilers["other ipuc"] = partial(_ipuc_cost, other_ipuc, path, folder)
        costs = {name: [] for name in compilers}
        for _ in range(ROUNDS):
            for name, compiler in compilers.items():
                if not any(isinstance(cost, str) for cost in costs[name]):
                    costs[name].append(compiler())
    ours = min(costs.pop("ipuc"))
    figures = {
        "`ipuc compile`": f"{ours.seconds:.2f} s",
        "Peak memory": f"{ours.megabytes:,.0f} MB",
        "Weights": f"{in_new_process(_weight_megabytes, path):,.0f} MB",
    }
    for name, rounds in costs.items():
        ran = isinstance(rounds[-1], Cost)
        figures[name] = f"{min(rounds).seconds:.1f} s" if ran else rounds[-1]
        figures[f"ipuc / {name}"] = f"{ours.seconds / min(rounds).seconds:.2f}" if ran else "-"
        figures[f"Peak memory, {name}"] = f"{min(rounds).megabytes:,.0f} MB" if ran else "-"
    return figures
