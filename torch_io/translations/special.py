"""Special functions, as series that are good to the rounding of float32."""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..table import NoTranslationError, spells

_ERFC = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)
"""A Chebyshev fit of log(erfc(x) / t) + x², in t = 1 / (1 + x / 2). It is good to 1.2e-7."""
_ERFINV_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_ERFINV_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)
"""Giles's fits of erfinv(x) / x, in w = -log(1 - x²): in w - 2.5 below 5, and in √w - 3 above."""
_STIRLING = 1 / 1260, -1 / 360, 1 / 12
_DIGAMMA = -1 / 240, 1 / 252, -1 / 120, 1 / 12
_ASYMPTOTIC_FROM = 6
"""From here on, the asymptotic series of the gamma functions are good enough."""


def _single(x: Tensor) -> Tensor:
    """Returns `x` in float32. A wider tensor needs more terms, and so is left to PyTorch."""
    if x.dtype == torch.float64:
        raise NoTranslationError
    return x.float()


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _scaled_tail(size: Tensor) -> Tensor:
    """Returns erfc(x) times exp(x²), for an x that is not negative."""
    t = (size * 0.5 + 1).reciprocal()
    return t * _polynomial(_ERFC, t).exp()


@spells("erfc")
def complementary_error_function(x: Tensor) -> Tensor:
    x = _single(x)  # In the tail, 1 - erf(x) would lose every digit.
    return torch.where(x > 1, _scaled_tail(x.abs()) * (-x * x).exp(), 1 - x.erf())


@spells("special_erfcx")
def scaled_complementary_error_function(x: Tensor) -> Tensor:
    tail = _scaled_tail((x := _single(x)).abs())
    return torch.where(x < 0, 2 * (x * x).exp() - tail, tail)


@spells("erfinv")
def inverse_error_function(x: Tensor) -> Tensor:
    w = -((1 - (x := _single(x))) * (1 + x)).log()
    centre, tails = _polynomial(_ERFINV_CENTRE, w - 2.5), _polynomial(_ERFINV_TAILS, w.sqrt() - 3)
    return x * torch.where(x.abs() == 1, math.inf, torch.where(w < 5, centre, tails))


def _raised(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Returns `x` stepped up by ones to where the asymptotic series hold, and each step's start.

    Where `x` needs no step, the start is an infinity.
    """
    starts = []
    for _ in range(_ASYMPTOTIC_FROM):
        starts.append(torch.where(is_low := x < _ASYMPTOTIC_FROM, x, math.inf))
        x = torch.where(is_low, x + 1, x)
    return x, starts


@spells("lgamma")
def log_gamma(x: Tensor) -> Tensor:
    z, starts = _raised((x := _single(x)).abs())
    series = _polynomial(_STIRLING, (z * z).reciprocal()) / z + 0.5 * math.log(2 * math.pi)
    skipped = torch.stack([torch.where(start.isinf(), 1, start) for start in starts]).prod(0)
    y = (z - 0.5) * z.log() - z + series - skipped.log()
    reflected = (
        math.log(math.pi) - (math.pi * (x - x.round())).sin().abs().log() - x.abs().log() - y
    )
    y = torch.where((x == 1) | (x == 2), 0, torch.where(x < 0, reflected, y))
    return torch.where(x.isinf(), math.inf, y)


@spells("digamma")
def digamma(x: Tensor) -> Tensor:
    z, starts = _raised(torch.where((x := _single(x)) < 0, 1 - x, x))
    inverse_square = (z * z).reciprocal()
    y = z.log() - 0.5 / z - inverse_square * _polynomial(_DIGAMMA, inverse_square)
    y = y - torch.stack(starts).reciprocal().sum(0)
    fraction = x - x.round()
    reflected = torch.where(fraction == 0, math.nan, y - math.pi / (math.pi * fraction).tan())
    return torch.where(x < 0, reflected, y)


@spells("special_spherical_bessel_j0")
def spherical_bessel(x: Tensor) -> Tensor:
    x = _single(x)
    return torch.where(x == 0, 1, torch.where(x.isinf(), 0, x.sin() / x))


@spells("std.correction")
def deviation(x: Tensor, dim: list[int] | None, correction: float | None, keepdim: bool) -> Tensor:
    """Scales by a power of two where squares would leave float32. PyTorch sums in double."""
    if x.is_complex() or not x.numel():
        raise NoTranslationError
    wide = x if x.dtype == torch.float64 else x.float()
    size = wide.abs().amax(dim or (), keepdim=True)
    scale = torch.where(size > 2.0**50, 2.0**-80, torch.where(size < 2.0**-40, 2.0**80, 1.0))
    spread = (wide * scale).var(dim, correction=correction, keepdim=True).sqrt() / scale
    return (spread if keepdim else spread.sum(dim or ())).to(x.dtype)


@spells("std_mean.correction")
def deviation_and_mean(
    x: Tensor, dim: list[int] | None, correction: float | None, keepdim: bool
) -> tuple[Tensor, Tensor]:
    return deviation(x, dim, correction, keepdim), x.mean(dim, keepdim)
