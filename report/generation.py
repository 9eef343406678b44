"""The figures of a decoder's two programs, as plain JSON data."""

import math
from typing import Any

from ..analysis.verdict import VERDICTS
from .text import Report


def generation_figures(
    step: Report,
    prefill: Report | None,
    context: int,
    batch: int,
    chunk: int,
    prompt_tokens: int,
    chunked_tokens: int,
) -> dict[str, Any]:
    """Returns the report's `generation`, from the reports of a step and of a chunk of a prompt."""
    seconds = step["time"]["latency_seconds"]
    chunk_seconds = prefill["time"]["latency_seconds"] if prefill else 0.0
    chunks, steps = math.ceil(chunked_tokens / chunk), prompt_tokens - chunked_tokens
    transfers = step["time"]["host_link_seconds"] + step["time"]["remote_memory_seconds"]
    reports = (step, prefill) if prefill else (step,)
    return {
        "context": context,
        "batch": batch,
        "fits": all(report["memory"]["fits"] for report in reports),
        "verdict": max((report["memory"]["verdict"] for report in reports), key=VERDICTS.index),
        "peak_tile_bytes": max(report["memory"]["peak_tile_bytes"] for report in reports),
        "tokens_per_second": batch * step["replicas"] / seconds,
        "tokens_per_second_with_transfers": batch * step["replicas"] / (seconds + transfers),
        "seconds_per_token": seconds,
        "bytes_to_device": step["time"]["bytes_to_device"],
        "bytes_to_host": step["time"]["bytes_to_host"],
        "chunk": chunk,
        "chunk_seconds": chunk_seconds if prefill else None,
        "prompt_tokens": prompt_tokens,
        "first_token_seconds": chunks * chunk_seconds + steps * seconds,
    }
