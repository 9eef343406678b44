"""PyTorch's side of training.py: python training_torch.py ARRAYS.npz LEARNING_RATE THREADS

For each line of input it takes a step, and prints the loss and the seconds that the step took.
"""

import sys
import time

import numpy as np
import torch


def main(path: str, learning_rate: float, threads: int) -> None:
    torch.set_num_threads(threads)
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    x, labels = arrays.pop("x"), arrays.pop("labels")
    parameters = [array.requires_grad_() for array in arrays.values()]
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))
    optimizer = torch.optim.SGD(parameters, lr=learning_rate)
    for _ in sys.stdin:
        start, value = time.perf_counter(), x
        optimizer.zero_grad()
        for layer in layers[:-1]:
            value = torch.nn.functional.linear(value, *layer).relu()
        scores = torch.nn.functional.linear(value, *layers[-1])
        loss = torch.nn.functional.cross_entropy(scores, labels)
        loss.backward()
        optimizer.step()
        print(loss.item(), time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
