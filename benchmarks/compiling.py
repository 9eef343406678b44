"""Measures `ipuc compile` as a whole process, beside IREE's import and compile for this CPU."""

import shutil
import sys
import tempfile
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


def compile_figures(path: Path, iree_tools: Path | None) -> dict[str, str]:
    """One model's column of the table of compile times."""
    shapes = [f"--shape={name}={'x'.join(map(str, s))}" for name, s in shapes_of(path).items()]
    with tempfile.TemporaryDirectory() as folder:
        ours = cost_of(SCRIPTS / "ipuc", "compile", path, *shapes, "-o", Path(folder, "x.ipux"))
        iree = _iree_cost(path, iree_tools, Path(folder))
    ran = isinstance(iree, Cost)
    weights = in_new_process(_weight_megabytes, path)
    return {
        "`ipuc compile`": f"{ours.seconds:.2f} s",
        "IREE, import and compile": f"{iree.seconds:.1f} s" if ran else iree,
        "ipuc / IREE": f"{ours.seconds / iree.seconds:.2f}" if ran else "-",
        "Peak memory": f"{ours.megabytes:,.0f} MB",
        "Weights": f"{weights:,.0f} MB",
        "Peak memory, IREE": f"{iree.megabytes:,.0f} MB" if ran else "-",
    }
