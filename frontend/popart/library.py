"""PopART's functions about itself: its version, its loggers and the ops that it supports."""

import logging
from typing import Any, NamedTuple

from .errors import popart_exception
from .graph import GRAPHCORE
from .graphcore_builder import GRAPHCORE_OPS
from .opsets import ONNX_OPSETS, defaultAiGraphcoreOpset, schemas_at

_LEVELS = {
    "TRACE": logging.DEBUG,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERR": logging.ERROR,
    "CRITICAL": logging.CRITICAL,
    "OFF": logging.CRITICAL + 1,
}


def versionString() -> str:
    """Returns the release of PopART whose API this is."""
    return "3.4.0"


class Version(NamedTuple):
    major: int
    minor: int
    point: int


def versionNumber() -> Version:
    """Returns `versionString` as numbers."""
    return Version(*map(int, versionString().split(".")))


class Logger:
    """One of Python's loggers, with PopART's names for the levels."""

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger("ipuc.popart" + ("" if name == "all" else f".{name}"))
        self.debug, self.info = self._logger.debug, self._logger.info
        self.warn, self.error = self._logger.warning, self._logger.error
        self.critical = self._logger.critical

    def setLevel(self, level: str) -> None:
        if level.upper() not in _LEVELS:
            raise popart_exception(f"Unknown log level {level!r}; the levels are {list(_LEVELS)}")
        self._logger.setLevel(_LEVELS[level.upper()])


def getLogger(name: str = "all") -> Logger:
    """Returns the logger of one of PopART's modules or, for "all", the parent of them all."""
    return Logger(name)


class OperatorIdentifier(NamedTuple):
    """The domain, type and opset version that identify an op."""

    domain: str
    type: str
    version: int


class OpDefinition(NamedTuple):
    """The inputs, outputs and attributes that an op takes."""

    inputs: list[Any]
    outputs: list[Any]
    attributes: dict[str, Any]


def getSupportedOperationsDefinition(includeInternal: bool) -> dict[OperatorIdentifier, Any]:
    """Returns the definition of each op that `Builder` offers, on the tiles or on the host.

    `includeInternal` has no effect, as there are no internal ops.
    """
    standard = {
        OperatorIdentifier("ai.onnx", schema.name, schema.since_version): OpDefinition(
            list(schema.inputs), list(schema.outputs), dict(schema.attributes)
        )
        for version in ONNX_OPSETS
        for schema in schemas_at(version).values()
    }
    graphcore = {
        OperatorIdentifier(GRAPHCORE, op.op_type, defaultAiGraphcoreOpset): OpDefinition(
            [f"input{index}" for index in range(op.operands[1])],
            [f"output{index}" for index in range(1 if op.results is None else op.results)],
            {parameter.attribute or name: parameter for name, parameter in op.parameters.items()},
        )
        for op in GRAPHCORE_OPS.values()
    }
    return standard | graphcore


def getSupportedOperations(includeInternal: bool) -> list[OperatorIdentifier]:
    """Returns the identifier of each op that `Builder` offers."""
    return list(getSupportedOperationsDefinition(includeInternal))


def getUnsupportedOperations(opsetVersion: int) -> list[OperatorIdentifier]:
    """Returns the identifier of each standard op of that opset that `Builder` does not offer."""
    offered = set(getSupportedOperations(False))
    schemas = schemas_at(opsetVersion).values()
    known = (OperatorIdentifier("ai.onnx", each.name, each.since_version) for each in schemas)
    return [identifier for identifier in known if identifier not in offered]
