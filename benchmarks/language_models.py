"""Prints the manual's table of language models, each reported from its sizes alone."""

from transformers import LlamaConfig

import ipuc
from ipuc.report.text import duration, rate

CONTEXT = 2048
_FIELDS = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
    *("intermediate_size", "vocab_size", "tie_word_embeddings"),
)
SIZES = {
    "SmolLM2-135M": (576, 30, 9, 3, 1536, 49152, True),
    "Llama-3-8B": (4096, 32, 32, 8, 14336, 128256, False),
    "Llama-3-70B": (8192, 80, 64, 8, 28672, 128256, False),
}
ROWS = (  # the model, the precision, weight_bits, tensor_parallel and ipus
    ("SmolLM2-135M", "float32", None, 1, 1),
    ("SmolLM2-135M", "float16", None, 1, 1),
    ("SmolLM2-135M", "float16", 4, 1, 1),
    ("Llama-3-8B", "float16", None, 8, 4),
    ("Llama-3-8B", "float16", 4, 8, 1),
    ("Llama-3-8B", "float16", 4, 1, 8),
    ("Llama-3-70B", "float16", None, 8, 32),
)


def main() -> None:
    for name, precision, bits, slices, ipus in ROWS:
        config = LlamaConfig(**dict(zip(_FIELDS, SIZES[name], strict=True)))
        options = {"weight_bits": bits, "tensor_parallel": slices, "ipus": ipus}
        generator = ipuc.Generator(config, CONTEXT, weights=False, precision=precision, **options)
        report = generator.report()
        figures, capacity = report["generation"], report["target"]["tile_bytes"]
        cells = (
            name,
            precision + (f", {bits} bits" if bits else ""),
            f"{slices} x {ipus}",
            f"{figures['peak_tile_bytes'] / capacity:.0%}, {figures['verdict']}",
            f"{figures['cache_bytes'] / 1e6:,.0f} MB",
            duration(figures["first_token_seconds"]),
            rate(figures["tokens_per_second"]),
        )
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
