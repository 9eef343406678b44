"""Measures generation beside onnxruntime, and prints a table with a column for each decoder.

    .venv/bin/python benchmarks/generation.py build/models/smollm2.onnx --context 256

Both decode greedily from one prompt until the context is full. onnxruntime is fed its own growing
cache, as `transformers` does. The engines take turns, and the best time of each counts.
"""

import time
from pathlib import Path

import click
import numpy as np
import onnxruntime
from measure import SETTLE_SECONDS
from processes import in_new_process
from tables import print_columns

import ipuc

ROUNDS = 3
PROMPT = [504, 3575, 282, 4649, 314, 253, 1165, 2240]


def peer_tokens(session: onnxruntime.InferenceSession, empty: dict, count: int) -> list[int]:
    names, pasts, tokens, held = [y.name for y in session.get_outputs()], empty, [*PROMPT], 0
    for _ in range(count):
        feeds = pasts | {
            "input_ids": np.array([tokens[held:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(held, len(tokens))[None],
            "use_cache_branch": np.array([held > 0]),
        }
        results = session.run(names, {x.name: feeds[x.name] for x in session.get_inputs()})
        outputs, held = dict(zip(names, results, strict=True)), len(tokens)
        pasts = {name: outputs[name.replace("past_key_values", "present")] for name in pasts}
        tokens.append(int(outputs["logits"][0, -1].argmax()))
    return tokens[len(PROMPT) :]


def figures(path: Path, context: int, threads: int) -> dict[str, str]:
    start = time.perf_counter()
    generator = ipuc.Generator(path, context)
    ready, count = time.perf_counter() - start, context - len(PROMPT)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, settings)
    empty = {name: cache[:, :, :0] for name, cache in generator.executable.state().items()}
    engines = lambda: list(generator.generate(PROMPT)), lambda: peer_tokens(session, empty, count)
    best, tokens = [np.inf, np.inf], [[], []]
    for number in (0, 1) * ROUNDS:
        time.sleep(SETTLE_SECONDS)
        start = time.perf_counter()
        tokens[number] = engines[number]()
        best[number] = min(best[number], time.perf_counter() - start)
    return {
        "Tokens a second": f"{count / best[0]:.0f}",
        "onnxruntime": f"{count / best[1]:.0f}",
        "ipuc / onnxruntime": f"{best[1] / best[0]:.2f}",
        "Equal tokens": f"{np.equal(*tokens).sum()} of {count}",
        "Time to build the generator": f"{ready:.0f} s",
        "Bytes from the host in a step": f"{generator.report()['generation']['bytes_to_device']:,}",
    }


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--context", default=256, show_default=True)
@click.option("--threads", default=2, show_default=True, help="For onnxruntime: the cores in use.")
def main(models: tuple[Path, ...], context: int, threads: int) -> None:
    columns = [in_new_process(figures, path, context, threads) for path in models]
    print_columns([path.stem for path in models], columns)


if __name__ == "__main__":
    main()
