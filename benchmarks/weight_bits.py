"""Prints the estimated cycles of the dense parts of a Llama-3-8B layer, for each weight_bits."""

import torch

import ipuc

WIDTH, KEYS, HIDDEN = 4096, 1024, 14336


class Layer(torch.nn.Module):
    """A decoder's layer, in which an elementwise product stands for attention."""

    def __init__(self) -> None:
        super().__init__()
        outputs = {"q": WIDTH, "k": KEYS, "v": KEYS, "o": WIDTH, "gate": HIDDEN, "up": HIDDEN}
        self.dense = torch.nn.ModuleDict(
            {name: torch.nn.Linear(WIDTH, n, bias=False) for name, n in outputs.items()}
        )
        self.down = torch.nn.Linear(HIDDEN, WIDTH, bias=False)
        self.first, self.second = torch.nn.RMSNorm(WIDTH), torch.nn.RMSNorm(WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        dense, h = self.dense, self.first(x)
        x = x + dense["o"](dense["q"](h) * (dense["k"](h) * dense["v"](h)).repeat(1, WIDTH // KEYS))
        h = self.second(x)
        return x + self.down(torch.nn.functional.silu(dense["gate"](h)) * dense["up"](h))


def main() -> None:
    with torch.device("meta"):
        layer = Layer()
    for rows in (1, 8, 32):
        inputs = (torch.zeros(rows, WIDTH),)
        programs = (
            ipuc.compile(layer, example_inputs=inputs, precision="float16", weight_bits=bits)
            for bits in (None, 8, 4)
        )
        cycles = (f"{program.report()['cycles']['total']:,}" for program in programs)
        print(f"| {rows} | {' | '.join(cycles)} |")


if __name__ == "__main__":
    main()
