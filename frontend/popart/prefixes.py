"""The prefixes of the ids that PopART gives to tensors of its own making."""

from collections.abc import Callable

_REGULAR = (
    "Gradient UpdatedVar Accum Accl Accl1 Accl2 Accl3 Step AdamUpdater LambR1Sq LambR2Sq "
    "Stashed Restored RemoteArg"
)

PREFIXES = {
    **{name: f"{name}___" for name in _REGULAR.split()},
    "AcclToReduce": "AcclIntoReduce___",
    "AcclToUpdate": "AcclIntoUpdate___",
    "AcclFinalOut": "AcclOutOfAcclUpdate___",
    "FinalReducedGrad": "FinalReducedGradient___",
    "LossScaling": "lossScaling_",
    "RandomSeed": "randomSeed___",
    "SeedModifier": "randomSeedModifier___",
    **{
        f"{kind}{scalar[0].upper()}{scalar[1:]}": f"{scalar}___{kind.lower()}___"
        for kind in ("Default", "Specific")
        for scalar in ("learningRate", "weightDecay")
    },
}


def _returning(prefix: str) -> Callable[[], str]:
    return lambda: prefix


PREFIX_FUNCTIONS = {f"reserved{name}Prefix": _returning(text) for name, text in PREFIXES.items()}
