"""The functions that return the prefixes of the ids that PopART gives to its own tensors."""

from collections.abc import Callable

__all__: list[str] = [
    "reservedAccl1Prefix", "reservedAccl2Prefix", "reservedAccl3Prefix",
    "reservedAcclFinalOutPrefix", "reservedAcclPrefix", "reservedAcclToReducePrefix",
    "reservedAcclToUpdatePrefix", "reservedAccumPrefix", "reservedAdamUpdaterPrefix",
    "reservedFinalReducedGradPrefix", "reservedGradientPrefix", "reservedLambR1SqPrefix",
    "reservedLambR2SqPrefix", "reservedLossScalingPrefix", "reservedRandomSeedPrefix",
    "reservedRemoteArgPrefix", "reservedRestoredPrefix", "reservedSeedModifierPrefix",
    "reservedStashedPrefix", "reservedStepPrefix", "reservedUpdatedVarPrefix",
]  # fmt: skip


def _returning(prefix: str) -> Callable[[], str]:
    return lambda: prefix


reservedGradientPrefix = _returning("Gradient___")
reservedUpdatedVarPrefix = _returning("UpdatedVar___")
reservedAccumPrefix = _returning("Accum___")
reservedAcclPrefix = _returning("Accl___")
reservedAccl1Prefix = _returning("Accl1___")
reservedAccl2Prefix = _returning("Accl2___")
reservedAccl3Prefix = _returning("Accl3___")
reservedStepPrefix = _returning("Step___")
reservedAdamUpdaterPrefix = _returning("AdamUpdater___")
reservedLambR1SqPrefix = _returning("LambR1Sq___")
reservedLambR2SqPrefix = _returning("LambR2Sq___")
reservedStashedPrefix = _returning("Stashed___")
reservedRestoredPrefix = _returning("Restored___")
reservedRemoteArgPrefix = _returning("RemoteArg___")
reservedAcclToReducePrefix = _returning("AcclIntoReduce___")
reservedAcclToUpdatePrefix = _returning("AcclIntoUpdate___")
reservedAcclFinalOutPrefix = _returning("AcclOutOfAcclUpdate___")
reservedFinalReducedGradPrefix = _returning("FinalReducedGradient___")
reservedLossScalingPrefix = _returning("lossScaling_")
reservedRandomSeedPrefix = _returning("randomSeed___")
reservedSeedModifierPrefix = _returning("randomSeedModifier___")


def hyperparameter_prefix(name: str, is_specific: bool) -> str:
    """Returns the prefix of a hyperparameter's id, which a type's name or a weight's id follows."""
    return f"{name}___{'specific' if is_specific else 'default'}___"


_HYPERPARAMETERS = """
    learningRate weightDecay lossScaling maxWeightNorm weightDecayScaleFactor0 scaledLearningRate0
    scaledWeightDecay1 scaledLearningRate1 dampeningScaleFactor1 scaledMomentum1 scaledLearningRate2
    dampeningScaleFactor2 scaledMomentum2 adamBeta1 adamBeta2 adamEps adamGradientScaling
    adaptiveAlpha adaptiveMomentum adaptiveEps adaptiveGradientScaling
""".split()  # noqa: SIM905
_FUNCTIONS = {
    f"reserved{scope}{name[0].upper()}{name[1:]}Prefix": _returning(
        hyperparameter_prefix(name, scope == "Specific")
    )
    for name in _HYPERPARAMETERS
    for scope in ("Default", "Specific")
}
globals().update(_FUNCTIONS)
__all__ += _FUNCTIONS  # pyright: ignore[reportUnsupportedDunderAll]
