"""Tells the forms in which a language model can come from one another."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from ...driver.options.declarations import DECLARATIONS, Options
from ...errors import InvalidInputError, UnsupportedError
from .hub_names import is_hub_name
from .model import LanguageModel

_OWN_OPTIONS = ("state", "shapes", "loss", "micro_batches", "sample_inputs")


def is_pretrained(source: object) -> bool:
    """Returns whether `source` is a model of transformers, its config, its folder or its name."""
    if isinstance(source, str | os.PathLike):
        given = cast(str | os.PathLike[str], source)
        return is_hub_name(given) or os.path.isdir(given) or Path(given).suffix.lower() == ".json"
    loaded = sys.modules.get("transformers")  # as it is, if there is such a model
    return bool(loaded) and isinstance(source, loaded.PreTrainedModel | loaded.PreTrainedConfig)


def require_transformers(purpose: str) -> None:
    try:
        for package in ("torch", "transformers"):
            import_module(package)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs the package {error.name}: pip install 'ipuc[transformers]'"
        ) from None


def load_model(source: Any, options: Options) -> LanguageModel:
    if given := [name for name in _OWN_OPTIONS if DECLARATIONS[name] in options.changed()]:
        raise InvalidInputError(f"{DECLARATIONS[given[0]]} cannot apply to a generator")
    if not is_pretrained(source):
        from .exported.model import ExportedModel

        return ExportedModel(source, options)
    require_transformers("a model's folder or name")
    from .pretrained.loading import load_pretrained
    from .pretrained.model import PretrainedModel

    return PretrainedModel(load_pretrained(source, options.weights), options)
