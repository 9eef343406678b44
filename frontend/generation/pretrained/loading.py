"""Loads models and tokenizers with transformers, and runs no code or pickle that came with them."""

# pyright: basic, reportMissingImports=false

import copy
import json
import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel

from ....errors import InvalidInputError, UnsupportedError
from ....utils.text_files import read_text
from ..hub_names import is_hub_name

_MAX_LAYERS = 4096
_SAFELY = {"trust_remote_code": False}
_DECODERS = (transformers.MODEL_FOR_CAUSAL_LM_MAPPING,)
_WITH_ENCODERS = (
    transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
    transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
)


@contextmanager
def _reading(source: Any) -> Generator[None]:
    try:
        yield
    except Exception as error:  # The hub, the files and the configs each have their own kinds.
        cause = " ".join(str(error).split())
        name = "the config" if isinstance(source, PreTrainedConfig) else source
        if "trust_remote_code" in cause:
            cause = "it needs code of its own, which ipuc never runs. Load it yourself, in Python"
        raise InvalidInputError(f"cannot load {name}: {cause}") from None


def load_config(source: Any) -> PreTrainedConfig:
    if isinstance(source, PreTrainedConfig):
        return copy.deepcopy(source)
    if is_hub_name(source):
        with _reading(source):
            return AutoConfig.from_pretrained(source, **_SAFELY)
    file = Path(source, "config.json") if os.path.isdir(source) else Path(source)
    text = read_text(file)
    # transformers reads only plain UTF-8, which is not all that an editor saves.
    with _reading(file), TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(json.loads(text)))
        try:
            return AutoConfig.from_pretrained(folder, **_SAFELY)
        except ValueError as error:
            raise ValueError(str(error).replace(folder, str(file))) from None


def _class_of(config: PreTrainedConfig, generates: bool) -> Any:
    """Returns the class that generates with a config, or else the one that it was saved from."""
    saved = getattr(transformers, next(iter(config.architectures or ()), ""), None)
    if not generates and isinstance(saved, type) and issubclass(saved, PreTrainedModel):
        return saved
    tables = _WITH_ENCODERS if config.is_encoder_decoder else _DECODERS
    for table in tables if generates else (*tables, transformers.MODEL_MAPPING):
        if type(config) in table:
            return table[type(config)]
    raise UnsupportedError(f"a model of the type {config.model_type!r} does not generate text")


def load_pretrained(source: Any, with_weights: bool, generates: bool = True) -> PreTrainedModel:
    """Returns a model in float32, on the meta device unless it is to come `with_weights`."""
    if isinstance(source, PreTrainedModel):
        return source
    config, is_config = load_config(source), isinstance(source, PreTrainedConfig)
    is_config = is_config or os.path.isfile(source)
    if with_weights and is_config:
        raise InvalidInputError(
            "a config has no weights: give the model or its folder, or to report from the config "
            "alone, weights=False (--no-weights)"
        )
    if getattr(config, "quantization_config", None):
        raise UnsupportedError(
            "the model is stored quantised by another library. Take the model that it was made "
            "from, with weight_bits (--weight-bits)"
        )
    if getattr(config.get_text_config(decoder=True), "num_hidden_layers", 0) > _MAX_LAYERS:
        raise InvalidInputError(f"the config has more than the limit of {_MAX_LAYERS:,} layers")
    model_class = _class_of(config, generates)
    if not isinstance(config, model_class.config_class):  # the text model of a larger one
        config = config.get_text_config()
    # A config may name kernels on the hub, which would be fetched and run.
    config._attn_implementation = config._experts_implementation = None
    config.transformers_weights, config.dtype = None, torch.float32
    if not with_weights:
        with _reading(source), torch.device("meta"):
            return model_class(config).eval()
    with _reading(source):
        model, found = model_class.from_pretrained(
            source,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            **_SAFELY,
        )
    if missing := sorted(found["missing_keys"]):  # which transformers would fill at random
        raise InvalidInputError(f"{os.fspath(source)} lacks the weight {missing[0]!r}")
    return model


def load_tokenizer(source: Any) -> Any:
    with _reading(source):
        return transformers.AutoTokenizer.from_pretrained(source, **_SAFELY)
