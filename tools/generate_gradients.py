"""Stores PyTorch's gradients for the cases in test/support/gradient_cases.py: `make gradients`."""

import json

import torch

from support.gradient_cases import CASES, STORED, Case, upstream


def gradients_of(case: Case) -> dict[str, object]:
    """The shape of the result, and each float input's flat gradient, with None where not finite."""
    tensors = {
        name: torch.tensor(x.copy(), requires_grad=name in case.floats)
        for name, x in case.inputs.items()
    }
    y = case.function(torch, *tensors.values())
    leaves = [tensors[name] for name in case.floats]
    found = torch.autograd.grad(y, leaves, torch.tensor(upstream(y.shape)), materialize_grads=True)
    lists = ([float(f"{v:.7g}") if v.isfinite() else None for v in g.flatten()] for g in found)
    return {"shape": list(y.shape), "gradients": dict(zip(case.floats, lists, strict=True))}


if __name__ == "__main__":
    rows = (f"{json.dumps(name)}: {json.dumps(gradients_of(c))}" for name, c in CASES.items())
    STORED.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")
    print(f"stored {len(CASES)} cases from PyTorch {torch.__version__}")
