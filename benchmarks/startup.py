"""Measures the start-up time of the commands, beside a Python process that does nothing."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from processes import SCRIPTS, cost_of

RUNS = 5
SMALL_FILE = """\
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "onnx.Relu"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %y : tensor<4xf32>
}
"""


def startup_rows() -> Iterator[list[str]]:
    """Each command's label and its best time."""
    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "small.mlir")
        small.write_text(SMALL_FILE)
        commands = {
            "An empty Python process": (sys.executable, "-c", ""),
            "`ipuc --help`": (SCRIPTS / "ipuc", "--help"),
            "`ipuc-opt` on a small file": (SCRIPTS / "ipuc-opt", small),
        }
        for label, command in commands.items():
            yield [label, f"{min(cost_of(*command).seconds for _ in range(RUNS)):.2f} s"]
