"""The functions that return the prefixes of the ids that PopART gives to its own tensors."""

from collections.abc import Callable

__all__ = [
    "reservedAccl1Prefix", "reservedAccl2Prefix", "reservedAccl3Prefix",
    "reservedAcclFinalOutPrefix", "reservedAcclPrefix", "reservedAcclToReducePrefix",
    "reservedAcclToUpdatePrefix", "reservedAccumPrefix", "reservedAdamUpdaterPrefix",
    "reservedDefaultLearningRatePrefix", "reservedDefaultWeightDecayPrefix",
    "reservedFinalReducedGradPrefix", "reservedGradientPrefix", "reservedLambR1SqPrefix",
    "reservedLambR2SqPrefix", "reservedLossScalingPrefix", "reservedRandomSeedPrefix",
    "reservedRemoteArgPrefix", "reservedRestoredPrefix", "reservedSeedModifierPrefix",
    "reservedSpecificLearningRatePrefix", "reservedSpecificWeightDecayPrefix",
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
reservedDefaultLearningRatePrefix = _returning("learningRate___default___")
reservedDefaultWeightDecayPrefix = _returning("weightDecay___default___")
reservedSpecificLearningRatePrefix = _returning("learningRate___specific___")
reservedSpecificWeightDecayPrefix = _returning("weightDecay___specific___")
