"""The figures of a generator's programs, as plain JSON data."""

import math
from typing import Any

from ..analysis.verdict import VERDICTS
from .text import Report


def generation_figures(
    step: Report,
    prefill: Report | None,
    encoder: Report | None,
    context: int,
    batch: int,
    chunk: int,
    prompt_tokens: int,
    chunked_tokens: int,
) -> dict[str, Any]:
    """Returns the report's `generation`, from those of a step, a chunk and the encoder."""
    seconds = step["time"]["latency_seconds"]
    chunk_seconds = prefill["time"]["latency_seconds"] if prefill else 0.0
    chunks, steps = math.ceil(chunked_tokens / chunk), prompt_tokens - chunked_tokens
    transfers = step["time"]["host_link_seconds"] + step["time"]["remote_memory_seconds"]
    encoder_seconds = encoder["time"]["latency_seconds"] if encoder else 0.0
    reports, memory = [each for each in (step, prefill, encoder) if each], step["memory"]
    return {
        "context": context,
        "batch": batch,
        "fits": all(report["memory"]["fits"] for report in reports),
        "verdict": max((report["memory"]["verdict"] for report in reports), key=VERDICTS.index),
        "peak_tile_bytes": max(report["memory"]["peak_tile_bytes"] for report in reports),
        "cache_bytes": memory["state_bytes"] * step["tensor_parallel"],
        "cache_share": memory["state_bytes"] / max(memory["peak_total_bytes"], 1),
        "ipus": [_ipu(*each) for each in zip(*(x["ipus"]["each"] for x in reports), strict=True)],
        "tokens_per_second": batch * step["replicas"] / seconds,
        "tokens_per_second_with_transfers": batch * step["replicas"] / (seconds + transfers),
        "seconds_per_token": seconds,
        "bytes_to_device": step["time"]["bytes_to_device"],
        "bytes_to_host": step["time"]["bytes_to_host"],
        "chunk": chunk,
        "chunk_seconds": chunk_seconds if prefill else None,
        "prompt_tokens": prompt_tokens,
        "encoder_seconds": encoder_seconds if encoder else None,
        "first_token_seconds": encoder_seconds + chunks * chunk_seconds + steps * seconds,
    }


def _ipu(step: Report, *others: Report) -> dict[str, Any]:
    """Returns one IPU's part in a step, and its fit for all programs."""
    return {
        **{key: value for key, value in step.items() if key != "lane"},
        "peak_tile_bytes": max(each["peak_tile_bytes"] for each in (step, *others)),
        "verdict": max((each["verdict"] for each in (step, *others)), key=VERDICTS.index),
    }
