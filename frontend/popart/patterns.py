"""`Patterns`: PopART's named rewrites, and the ipuc passes that they switch on and off."""

import difflib
from collections.abc import Iterable
from typing import Any, Self

from ...driver.pipeline.edits import pipeline
from .enums import PatternsLevel
from .errors import popart_exception

# The compiler always does the work of these: they are how ops are lowered and differentiated.
_MANDATORY = """
    AbsGradOp AllReduceToIdentity Atan2Arg0GradOp Atan2Arg1GradOp ConvDataGrad
    ConvFlipWeightsGradOp ConvTranspose CosGradOp CoshOp DivArg0GradOp DivArg1GradOp ExpGradOp
    Expm1GradOp FmodArg0GradOp Log1pGradOp LogGradOp LoopScanOut MatMulLhsGradOp MatMulOp
    MatMulRhsGradOp MulArgGradOp PowArg0GradOp PowArg1GradOp RandomNormalLikeOpPattern
    RandomUniformLikeOpPattern ReciprocalGradOp ScanToLoop SinGradOp SqrtGradOp
    SubtractArg1GradOp ZerosLikeOpPattern
""".split()  # noqa: SIM905
_SIMPLIFYING = """
    NegativeOneScale OpToIdentity PostNRepl PreUniRepl TransposeToIdentityOrReshapePattern
""".split()  # noqa: SIM905
_OTHER_DEFAULTS = """
    ConvFlipWeightsDoubleFlip DecomposeBinaryConstScalar ExpandCast InPlace InitAccumulate
    LambSerialisedWeight NlllWithSoftmaxGradDirect PackedDataBlock PadSum
    RemoveUnnecessaryLossGradCast SoftmaxGradDirect SplitGradOpToConcat SplitOp SumToAdd
    UpsampleToResize
""".split()  # noqa: SIM905
_OFF_BY_DEFAULT = """
    LSTMOp Slice2SliceSubsample SplitGather TiedGather TiedGatherAccumulate
    UpdateInplacePrioritiesForIpu
""".split()  # noqa: SIM905

_DEFAULT = [*_MANDATORY, *_SIMPLIFYING, *_OTHER_DEFAULTS]
_ALL = [*_DEFAULT, *_OFF_BY_DEFAULT]
_LEVELS: dict[PatternsLevel, Iterable[str]] = {
    PatternsLevel.NoPatterns: [],
    PatternsLevel.Minimal: _MANDATORY,
    PatternsLevel.Default: _DEFAULT,
    PatternsLevel.All: _ALL,
}


def _check_name(name: str) -> str:
    if name not in _ALL:
        close = difflib.get_close_matches(name, _ALL, n=1, cutoff=0.8)
        hint = f", did you mean {close[0]}?" if close else ""
        raise popart_exception(f"Unknown pattern {name}{hint}")
    return name


def _pattern_property(name: str) -> property:
    def get(patterns: "Patterns") -> bool:
        return patterns.isPatternEnabled(name)

    def set(patterns: "Patterns", on: bool) -> None:
        patterns.enablePattern(name, on)

    return property(get, set)


class Patterns:
    """A set of enabled patterns, from a level or from their names."""

    __slots__ = ("_checks_mandatory", "_enabled")

    def __init__(
        self,
        level: PatternsLevel | Iterable[str] = PatternsLevel.Default,
        *,
        patterns: Iterable[str] | None = None,
    ) -> None:
        if patterns is None:
            patterns = _LEVELS[level] if isinstance(level, PatternsLevel) else level
        if isinstance(patterns, str):
            raise TypeError(f"expected a PatternsLevel or a list of names, not {patterns!r}")
        self._enabled = set(map(_check_name, patterns))
        self._checks_mandatory = True

    InPlace = _pattern_property("InPlace")
    PreUniRepl = _pattern_property("PreUniRepl")
    PostNRepl = _pattern_property("PostNRepl")
    OpToIdentity = _pattern_property("OpToIdentity")
    SoftMaxGradDirect = _pattern_property("SoftmaxGradDirect")
    NlllWithSoftMaxGradDirect = _pattern_property("NlllWithSoftmaxGradDirect")
    SubtractArg1GradOp = _pattern_property("SubtractArg1GradOp")
    MulArgGradOp = _pattern_property("MulArgGradOp")
    MatMulOp = _pattern_property("MatMulOp")
    MatMulLhsGradOp = _pattern_property("MatMulLhsGradOp")
    MatMulRhsGradOp = _pattern_property("MatMulRhsGradOp")

    def enablePattern(self, name: str, on: bool, /) -> Self:
        if on:
            self._enabled.add(_check_name(name))
        elif self._checks_mandatory and name in _MANDATORY:
            raise popart_exception(f"Pattern '{name}' is mandatory and cannot be disabled")
        else:
            self._enabled.discard(_check_name(name))
        return self

    def isPatternEnabled(self, name: str, /) -> bool:
        return _check_name(name) in self._enabled

    def enableRuntimeAsserts(self, on: bool, /) -> Self:
        """Sets whether it is an error to disable a mandatory pattern."""
        self._checks_mandatory = on
        return self

    def compile_options(self) -> dict[str, Any]:
        """Returns the options of `ipuc.compile` that these patterns stand for."""
        absent = [name for name in _MANDATORY if name not in self._enabled]
        if absent and self._checks_mandatory:
            raise popart_exception(
                f"Pattern '{absent[0]}' must be enabled, unless enableRuntimeAsserts(False) is set"
            )
        options: dict[str, Any] = {"inplace": "InPlace" in self._enabled}
        if self._enabled.isdisjoint(_SIMPLIFYING):
            options["pipeline"] = pipeline().without("ipu-simplify")
        return options

    def __repr__(self) -> str:
        return f"Patterns({sorted(self._enabled)})"
