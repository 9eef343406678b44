"""`DataFlow`: which tensors (anchors) a session's `run` returns, and for which batches."""

from collections.abc import Iterable, Mapping
from typing import cast

from .counts import MAX_BATCHES, checked_count
from .enums import AnchorReturnTypeId, ExchangeStrategy, TileSet
from .errors import popart_exception

_RETURN_TYPES = {member.name.lower(): member for member in AnchorReturnTypeId}


class AnchorReturnType:
    """The batches for which an anchor is returned: "All", "EveryN", "Final" or their "Sum"."""

    def __init__(
        self,
        anchorReturnTypeString: str,
        returnPeriod: int | TileSet | None = None,
        tileSet: TileSet | ExchangeStrategy = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
    ) -> None:
        if isinstance(returnPeriod, TileSet):  # the form without a period
            if isinstance(tileSet, ExchangeStrategy):
                exchangeStrategy = tileSet
            returnPeriod, tileSet = None, returnPeriod
        if (kind := _RETURN_TYPES.get(anchorReturnTypeString.lower())) is None:
            raise popart_exception(
                f"Invalid anchor return type {anchorReturnTypeString!r}; "
                "expected All, EveryN, Final or Sum"
            )
        if kind is not AnchorReturnTypeId.EveryN and returnPeriod is not None:
            raise popart_exception(f"A return period goes with EveryN only, not with {kind.name}")
        if kind is AnchorReturnTypeId.EveryN:
            returnPeriod = checked_count("The return period of EveryN", returnPeriod, MAX_BATCHES)
        self._id, self._period = kind, returnPeriod
        self._tile_set, self._exchange_strategy = cast(TileSet, tileSet), exchangeStrategy

    def id(self) -> AnchorReturnTypeId:
        return self._id

    def rp(self) -> int:
        """Returns the return period: the N of "EveryN"."""
        if self._period is None:
            raise popart_exception(f"The anchor return type {self._id.name} has no return period")
        return self._period

    def tileSet(self) -> TileSet:
        return self._tile_set

    def exchangeStrategy(self) -> ExchangeStrategy:
        return self._exchange_strategy


class DataFlow:
    """How many batches one `run` takes, and the tensors (anchors) that it returns."""

    def __init__(
        self,
        batchesPerStep: int,
        anchorTensors: Mapping[str, AnchorReturnType] | Iterable[str] = (),
        anchorReturnType: AnchorReturnType | None = None,
        *,
        anchorIds: Iterable[str] = (),
    ) -> None:
        if isinstance(anchorTensors, str):
            raise TypeError(f"the anchors must be a dict or a list, not {anchorTensors!r}")
        if isinstance(anchorTensors, Mapping):
            self._anchors = dict(cast(Mapping[str, AnchorReturnType], anchorTensors))
        else:
            shared = anchorReturnType or AnchorReturnType("All")
            self._anchors = dict.fromkeys([*anchorTensors, *anchorIds], shared)
        for name, how in self._anchors.items():
            if not isinstance(cast(object, how), AnchorReturnType):
                raise TypeError(f"the anchor {name!r} needs an AnchorReturnType, not {how!r}")
        self.setBatchesPerStep(batchesPerStep)

    def anchors(self) -> list[str]:
        return list(self._anchors)

    def art(self, id: str) -> AnchorReturnType:
        """Returns the `AnchorReturnType` of the anchor `id`."""
        if id not in self._anchors:
            raise popart_exception(f"Tensor {id!r} is not an anchor")
        return self._anchors[id]

    def isAnchored(self, id: str) -> bool:
        return id in self._anchors

    def nAnchors(self) -> int:
        return len(self._anchors)

    def batchesPerStep(self) -> int:
        return self._batches

    def setBatchesPerStep(self, n: int) -> None:
        if isinstance(cast(object, n), int) and n <= 0:  # in PopART's words
            raise popart_exception(f"'Batches per step' must be greater than zero, not {n}")
        n = checked_count("batchesPerStep", n, MAX_BATCHES)
        for name, how in self._anchors.items():
            if how.id() is AnchorReturnTypeId.EveryN and n % how.rp():
                raise popart_exception(
                    f"The return period of {name!r}, {how.rp()}, must be a factor of "
                    f"the number of batches per step, {n}"
                )
        self._batches = n
