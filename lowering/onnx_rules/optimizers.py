"""The optimizers of ONNX's training domain. Each takes a rate, a step count, and its tensors."""

from collections.abc import Callable, Sequence

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...target.dtypes import FLOAT32
from .registry import rule


def _update_each(
    tensors: Sequence[Tensor], states: int, decay: float, update: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """Applies `update` to each weight, and returns all new weights, then all of each new state.

    `tensors` are all the weights, then all their gradients, then all of each kind of state.
    """
    count, extra = divmod(len(tensors), 2 + states)
    require(count > 0 and not extra, f"expected {2 + states} tensors for each weight")
    groups = (tensors[first::count] for first in range(count))
    updated = [update(x, gradient + x * decay, *rest) for x, gradient, *rest in groups]
    return [tensor for kind in zip(*updated, strict=True) for tensor in kind]


@rule("Adagrad")
def adagrad(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> list[Tensor]:
    decayed = rate.reshape() / (step.reshape().astype(FLOAT32) * decay_factor + 1)

    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        squares = squares + gradient.map("square")
        return [x - decayed * gradient / (squares.map("sqrt") + epsilon), squares]

    return _update_each(tensors, 1, norm_coefficient, update)


@rule("Momentum")
def momentum(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Tensor]:
    require(mode in ("standard", "nesterov"), f"the mode {mode!r} is unknown")
    share = (step.reshape() > 0).where(beta, 1.0)

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        velocity = velocity * alpha + gradient * share
        heading = gradient + velocity * alpha if mode == "nesterov" else velocity
        return [x - rate.reshape() * heading, velocity]

    return _update_each(tensors, 1, norm_coefficient, update)


@rule("Adam")
def adam(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Tensor]:
    time = step.reshape().astype(FLOAT32)
    correction = (1 - beta**time).map("sqrt") / (1 - alpha**time)
    corrected = rate.reshape() * (time > 0).where(correction, 1)

    def update(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> list[Tensor]:
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient.map("square") * (1 - beta)
        moved = x - corrected * mean / (squares.map("sqrt") + epsilon)
        return [moved * (1 - norm_coefficient_post), mean, squares]

    return _update_each(tensors, 2, norm_coefficient, update)
