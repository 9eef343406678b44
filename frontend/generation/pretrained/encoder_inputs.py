"""What an encoder takes: text, which is padded to the context, or features of a fixed shape."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from ....errors import InvalidInputError
from ....evaluator.conform import as_array
from ....target.dtypes import Array, Shape
from ..model import MASK, TOKENS, refuse
from ..sampling import token_rows

_FEATURES: dict[str, Callable[[Any], Shape]] = {
    "input_features": lambda config: (config.num_mel_bins, 2 * config.max_source_positions),
    "pixel_values": lambda config: (config.num_channels, config.image_size, config.image_size),
}


def examples(model: Any, context: int) -> dict[str, torch.Tensor]:
    """Returns inputs for one row, of the shapes that the encoder is compiled for."""
    if (name := model.main_input_name) == TOKENS:
        return {name: torch.ones(1, context, dtype=torch.int64) for name in (TOKENS, MASK)}
    try:
        shape = _FEATURES[name](model.get_encoder().config)
    except (KeyError, AttributeError):
        refuse(f"its config does not fix the shape of {name!r}, which its encoder takes")
    return {name: torch.zeros(1, *shape, dtype=model.dtype)}


def conform(given: Any, shapes: Mapping[str, Shape], rows: int) -> dict[str, Array]:
    """Returns the inputs for so many rows, where `shapes` has those of one row."""
    main = next(iter(shapes))
    if not isinstance(given, Mapping) or main not in given:
        raise InvalidInputError(
            f"the model's encoder takes {main!r}: in Python, give it to generate in encoder_inputs"
        )
    if unknown := [name for name in given if name not in shapes]:
        raise InvalidInputError(f"the encoder takes {list(shapes)}, and no {unknown[0]!r}")
    if main == TOKENS:
        found = _padded(given, *shapes[TOKENS])
    else:
        features = as_array(f"{main!r} must be a tensor", given[main])
        if features.shape[-len(shape := shapes[main]) :] != shape:
            raise InvalidInputError(
                f"{main!r} must have the shape {list(shape)} for each row, not "
                f"{list(features.shape)}"
            )
        found = {main: features.reshape(-1, *shape)}
    if (count := len(found[main])) not in (1, rows):
        raise InvalidInputError(f"{main!r} has {count} rows, and there are {rows} prompts")
    return {name: np.broadcast_to(x, (rows, *x.shape[1:])) for name, x in found.items()}


def _padded(given: Mapping[str, Any], context: int) -> dict[str, Array]:
    texts, _ = token_rows(f"the encoder's {TOKENS}", given[TOKENS])
    masks = token_rows(MASK, given[MASK])[0] if MASK in given else [[1] * len(x) for x in texts]
    if list(map(len, masks)) != list(map(len, texts)):
        raise InvalidInputError(f"the encoder's {MASK} must have the shape of its {TOKENS}")
    for text in texts:
        if not 0 < len(text) <= context:
            raise InvalidInputError(
                f"the encoder takes from 1 to {context} tokens in a context of {context}, "
                f"and is given {len(text)}"
            )
    return {
        name: np.array([row + [0] * (context - len(row)) for row in rows])
        for name, rows in ((TOKENS, texts), (MASK, masks))
    }
