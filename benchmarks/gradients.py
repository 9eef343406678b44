"""Compares gradients and optimizers with PyTorch's. It fails if one is off by more than 1e-3.

build/export/bin/python benchmarks/gradients_torch.py build/gradients
python benchmarks/gradients.py build/gradients [--checked]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ipuc

TOLERANCE = 1e-3
Arrays = dict[str, np.ndarray]


def reference(model: Path) -> dict[str, Arrays]:
    """The arrays that gradients_torch.py stored beside a model, by group and then by name."""
    groups: dict[str, Arrays] = defaultdict(dict)
    for key, array in np.load(model.with_suffix(".npz")).items():
        group, name = key.split("/")
        groups[group][name] = array
    return groups


def error(found: Arrays, expected: Arrays) -> float:
    """The largest difference, as a share of the largest expected element."""
    difference = np.max([np.abs(found[name] - value).max() for name, value in expected.items()])
    return difference / max(np.abs(value).max() for value in expected.values())


def measure(folder: Path, checked: bool) -> Iterator[tuple[str, float]]:
    """A label and the error for each optimizer and each model."""
    groups = reference(folder / "steps.onnx")
    inputs, steps = groups.pop("input"), int(groups.pop("run")["steps"])
    for optimizer, expected in groups.items():
        exe = ipuc.compile(folder / "steps.onnx", loss="loss", optimizer=optimizer)
        for _ in range(steps):
            exe.run(inputs, checked)
        yield f"weights after {steps} steps of {optimizer}", error(exe.weights(), expected)
    for model in (folder / "resnet_block.onnx", folder / "minilm.onnx"):
        groups = reference(model)
        expected = groups["gradient"]
        results = ipuc.compile(model, loss="loss", gradients=expected).run(groups["input"], checked)
        found = {name: results["Gradient___" + name] for name in expected}
        yield f"{len(expected)} gradients of {model.stem}", error(found, expected)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares gradients and steps with PyTorch's.")
    parser.add_argument("folder", type=Path, help="as gradients_torch.py wrote it")
    parser.add_argument("--checked", action="store_true")
    arguments, agrees = parser.parse_args(), True
    for what, share in measure(arguments.folder, arguments.checked):
        print(f"{share:8.1e}  {what}", flush=True)
        agrees &= bool(share <= TOLERANCE)
    raise SystemExit(0 if agrees else 1)


if __name__ == "__main__":
    main()
