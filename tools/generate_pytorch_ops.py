"""Writes docs/reference/pytorch-ops.md from PyTorch's database of operators. It takes minutes."""

import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import torch

from support.pytorch_ops import HOST, REFUSED, TILES, operators, outcome_of, samples_of

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "pytorch-ops.md"
SEED = 0
HEADINGS = {
    (TILES, TILES): "On the tiles, with their gradients",
    (TILES, None): "On the tiles, and without a gradient in PyTorch",
    (TILES, HOST): "On the tiles, with gradients that need the host",
    (TILES, REFUSED): "On the tiles, but with gradients that are refused",
    (HOST, HOST): "On the host, with their gradients",
    (HOST, None): "On the host, and without a gradient in PyTorch",
    (HOST, REFUSED): "On the host, but with gradients that are refused",
    (REFUSED, None): "Refused",
}
INTRODUCTION = """\
# PyTorch's ops

`make pytorch-ops` writes this page. It runs three float32 samples of each op in the database of \
PyTorch {version},
`torch.testing`'s `op_db`, and holds the results and the gradients to eager PyTorch's. None is
wrong. An op counts as on the host, or as refused, if any of its samples is. The page leaves out
the ops that give random or complex results. [PyTorch](../guides/pytorch.md#ops)
says what happens to an op.
"""


def outcomes(name: str) -> tuple[str, str | None] | None:
    """Returns where an op runs, and where its gradient does. None means that it has no samples."""
    if (module := samples_of(name, SEED)) is None:
        return None
    if (forward := outcome_of(module)) == REFUSED:
        return REFUSED, None
    differentiated = samples_of(name, SEED, gradients=True)
    backward = differentiated and outcome_of(differentiated)
    return forward, HOST if (forward, backward) == (HOST, TILES) else backward


def main() -> None:
    groups: dict[object, list[str]] = defaultdict(list)
    for name in operators():
        print(name, file=sys.stderr)
        groups[outcomes(name)].append(name)
    parts = [INTRODUCTION.format(version=torch.__version__.partition("+")[0])]
    for key, heading in HEADINGS.items():
        if names := groups[key]:
            listed = textwrap.fill(", ".join(f"`{name}`" for name in names), 120)
            parts.append(f"## {heading} ({len(names)})\n\n{listed}\n")
    PAGE.write_text("\n".join(parts))


if __name__ == "__main__":
    main()
