"""Records `ctc_loss` whole, as PyTorch would insist on knowing its lengths."""

# pyright: basic, reportMissingImports=false

from typing import Any

import torch

from ..internals import aten
from .marks import current_marks

_NONE, _MEAN = 0, 1


def _checked(lengths: Any, most: int) -> torch.Tensor:
    """Returns `lengths` as a vector. A run stops, as PyTorch does, at one that is out of range."""
    return torch.arange(most + 1).index_select(0, torch.as_tensor(lengths).reshape(-1))


def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> torch.Tensor:
    """Does what `torch.ctc_loss` does, with one call on a batch of padded targets."""
    marks, scores = current_marks(), log_probs if log_probs.ndim == 3 else log_probs[:, None]
    assert marks is not None
    times, sizes = _checked(input_lengths, len(scores)), _checked(target_lengths, targets.shape[-1])
    if targets.ndim == 1:  # All samples' targets follow each other.
        places = (sizes.cumsum(0) - sizes)[:, None] + torch.arange(len(targets))
        targets = targets[places.clamp(max=len(targets) - 1)]
    (losses,) = marks.add(
        aten.ctc_loss.Tensor,
        [scores[0, :, 0]],
        log_probs=scores,
        targets=targets,
        input_lengths=times,
        target_lengths=sizes,
        blank=blank,
        reduction=_NONE,
        zero_infinity=zero_infinity,
    )
    if reduction == _NONE:
        return losses.reshape(log_probs.shape[1:-1])
    return (losses / sizes.clamp(min=1)).mean() if reduction == _MEAN else losses.sum()
