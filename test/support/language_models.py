"""Small random models of transformers, and the tokens that transformers gives with them."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

_SIZES = {
    "vocab_size": 97,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
_T5 = {"vocab_size": 97, "d_model": 32, "d_kv": 8, "d_ff": 56, "num_layers": 2, "num_heads": 4}
_LAYERS = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 40))
}
_BART = {"vocab_size": 97, "d_model": 32, "init_std": 0.3, **_LAYERS}
_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None, "decoder_start_token_id": 2}
_WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
CONFIGS = {
    "llama": _SIZES,
    "qwen3": _SIZES | {"head_dim": 8},
    "gemma3_text": _SIZES | _WINDOWS | {"head_dim": 8, "tie_word_embeddings": False},
    "mistral": _SIZES | {"sliding_window": 4},
    "mixtral": _SIZES | {"num_local_experts": 4},
    "gpt2": {"n_embd": 48, "n_layer": 2, "n_head": 6, "n_positions": 64, "vocab_size": 97}
    | {"initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": None},
    "t5": _T5 | _IDS | {"initializer_factor": 1.0},
    "bart": _BART | _IDS | {"max_position_embeddings": 64, "forced_eos_token_id": None},
    "whisper": _BART
    | _IDS
    | {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 40}
    | {"begin_suppress_tokens": None},
}


def random_model(kind, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **CONFIGS.get(kind, _SIZES) | changes)
    auto = {
        "t5": transformers.AutoModelForSeq2SeqLM,
        "bart": transformers.AutoModelForSeq2SeqLM,
        "whisper": transformers.AutoModelForSpeechSeq2Seq,
    }.get(kind, transformers.AutoModelForCausalLM)
    model = auto.from_config(config).eval()
    if config.is_encoder_decoder:  # With a tied head, a random model repeats its last token.
        head = model.get_output_embeddings()
        head.weight = torch.nn.Parameter(torch.randn_like(head.weight))
    return model


def greedy(model, prompt, count, **encoder_inputs):
    """The tokens that follow `prompt` by transformers' own `generate`."""
    ids = torch.tensor([prompt])
    inputs = {name: torch.as_tensor(x)[None] for name, x in encoder_inputs.items()}
    inputs["decoder_input_ids" if inputs else "input_ids"] = ids
    generate = transformers.GenerationMixin.generate
    return generate(model, **inputs, max_new_tokens=count, do_sample=False)[
        0, len(prompt) :
    ].tolist()
