"""Holds a classifier of 224 x 224 images in float8 against float32, on crops of photographs.

    .venv/bin/python benchmarks/float8.py build/models/resnet50.onnx

The photographs are those that scikit-image and scikit-learn ship. One of them gives the scales, and
is not among those that are scored.
"""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from skimage import color, data, transform
from sklearn.datasets import load_sample_images

import ipuc

NAMES = ("astronaut", "chelsea", "coffee", "rocket", "camera", "coins", "clock", "brick", "grass")
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def crops(photograph: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the whole and five squares of two sizes, each also mirrored, as a model takes them."""
    image = color.gray2rgb(photograph) if photograph.ndim == 2 else photograph
    parts, (height, width, _) = [image], image.shape
    for side in (min(height, width) * 7 // 8, min(height, width) // 2):
        for down, across in ((0, 0), (0, 2), (1, 1), (2, 0), (2, 2)):
            top, left = (height - side) * down // 2, (width - side) * across // 2
            parts.append(image[top : top + side, left : left + side])
    for part in parts:
        x = ((transform.resize(part, (224, 224)) - MEAN) / DEVIATION).transpose(2, 0, 1)
        yield from (np.float32(each[None]) for each in (x, x[..., ::-1]))


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--batch-name", help="The name of the model's first dimension, if it is open.")
def main(model: Path, batch_name: str | None) -> None:
    options = {"dims": {batch_name: 1} if batch_name else {}, "target": "c600"}
    single = ipuc.compile(model, **options)
    (name,) = single.inputs
    sample, *others = [*load_sample_images().images, *(getattr(data, each)() for each in NAMES)]
    samples = [{name: x} for x in crops(sample)]
    narrow = ipuc.compile(model, precision="float8", sample_inputs=samples, **options)
    ranks = []
    for x in (x for photograph in others for x in crops(photograph)):
        (expected,), (found,) = (program.run({name: x}).values() for program in (single, narrow))
        ranks.append((expected > expected.flat[found.argmax()]).sum())
    first, in_five = (np.mean(np.array(ranks) < n) for n in (1, 5))
    print(f"Of {len(ranks)} crops of {len(others)} photographs, float8's top class is float32's")
    print(f"for {first:.1%}, and among its top five for {in_five:.1%}.")


if __name__ == "__main__":
    main()
