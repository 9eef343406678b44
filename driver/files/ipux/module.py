"""Converts a module to and from JSON data: its ops as records, over a table of attributes.

Parsing text is slow, so only the table's leaves are text, and each is parsed once.
"""

import json
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    LocationAttr,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import Parser

from ....dialects.attributes import Int, Ints, TargetAttr
from ....dialects.blobs import Blob, Sliced
from ....dialects.dense import Dense
from ....dialects.literals import format_literal, to_literal
from ....dialects.ports import PortsAttr
from ....dialects.vertex.attributes import PiecesAttr, VariableType
from ....errors import UnsupportedError
from ....target.dtypes import Array
from ...pipeline.registry import new_context
from .container import ArrayWriter, expect, expect_natural, read_array

_NO_VALUE = Dense.of(False)


def encode_module(module: ModuleOp, arrays: ArrayWriter) -> dict[str, Any]:
    """Returns the index entries that describe `module`, and adds its constants to `arrays`."""
    encoder = _Encoder(arrays)
    root = encoder.op(module)
    return {"attributes": encoder.table, "module": root}


def decode_module(encoded: Any, data: Array) -> ModuleOp:
    """Returns the module that `encode_module` described, without verifying it."""
    return expect(_Decoder(encoded["attributes"], data).op(encoded["module"]), ModuleOp)


class _Encoder:
    def __init__(self, arrays: ArrayWriter) -> None:
        self.table: list[Any] = []
        self._arrays = arrays
        self._context = new_context()
        # Not by equality, which takes -0.0 for 0.0.
        self._by_identity: dict[int, int] = {}
        self._texts: dict[Attribute, str] = {}
        self._by_entry: dict[str, int] = {}
        self._values: dict[SSAValue, int] = {}

    def op(self, op: Operation) -> dict[str, Any]:
        if op.successors or self._context.get_optional_op(op.name) is not type(op):
            raise UnsupportedError(f"cannot save the op {op.name}, as it could not be loaded")
        record = {
            "op": op.name,
            "location": self._attribute(op.location),
            "operands": [self._values[operand] for operand in op.operands],
            "properties": self._named(op.properties),
            "attributes": self._named(op.attributes),
            "regions": [[self._block(block) for block in region.blocks] for region in op.regions],
            "results": [self._define(result) for result in op.results],
        }
        return {key: value for key, value in record.items() if value not in ([], {})}

    def _block(self, block: Block) -> dict[str, Any]:
        arguments = [[*self._define(a), self._attribute(a.location)] for a in block.args]
        return {"arguments": arguments, "ops": [self.op(op) for op in block.ops]}

    def _define(self, value: SSAValue) -> list[Any]:
        self._values[value] = len(self._values)
        return [self._attribute(value.type), value.name_hint]

    def _named(self, attributes: Mapping[str, Attribute]) -> dict[str, int]:
        return {name: self._attribute(attribute) for name, attribute in attributes.items()}

    def _attribute(self, attribute: Attribute) -> int:
        if id(attribute) not in self._by_identity:
            entry = self._entry(attribute)
            number = self._by_entry.setdefault(json.dumps(entry), len(self.table))
            if number == len(self.table):
                self.table.append(entry)
            self._by_identity[id(attribute)] = number
        return self._by_identity[id(attribute)]

    def _entry(self, attribute: Attribute) -> list[Any]:
        match attribute:
            case VariableType() | PiecesAttr() | Int() | Ints():  # Equal ones print alike.
                if (text := self._texts.get(attribute)) is None:
                    text = self._texts[attribute] = str(attribute)
                return ["text", text]
            case Dense(data=Sliced(slices=slices)):
                return ["slices", [self._arrays.add(each.array) for each in slices]]
            case Dense():
                return ["dense", self._arrays.add(attribute.array)]
            case PortsAttr(data=ports):
                values = {name: port.value for name, port in ports if port.value is not None}
                # The text has a scalar in the place of each value, which is an array of its own.
                short = ((n, replace(x, value=_NO_VALUE) if n in values else x) for n, x in ports)
                return ["ports", str(PortsAttr(tuple(short))), self._named(values)]
            case StringAttr():
                return ["string", attribute.data]
            case NameLoc():
                return ["name", attribute.desc.data, self._attribute(attribute.location)]
            case DictionaryAttr():
                return ["dictionary", self._named(attribute.data)]
            case ArrayAttr():
                items = attribute.data
                return ["array", [self._attribute(item) for item in items]]
            case TargetAttr(data=target):  # with its defaults, which a later release may revise
                whole = {f.name: to_literal(getattr(target, f.name)) for f in fields(target)}
                return ["text", f"#{attribute.name}<{format_literal(whole)}>"]
            case NoneAttr():
                return ["none"]
            case _:
                return ["text", str(attribute)]


class _Decoder:
    def __init__(self, table: Any, data: Array) -> None:
        self._data = data
        self._context = new_context()
        self._values: list[SSAValue] = []
        self._table: list[Attribute] = []
        for entry in table:
            self._table.append(self._entry(entry))

    def op(self, record: Any) -> Operation:
        if (kind := self._context.get_optional_op(record["op"])) is None:
            raise UnsupportedError(f"it holds the op {record['op']!r}, which this ipuc lacks")
        results = record.get("results", ())
        op = kind.create(
            operands=[
                self._values[expect_natural(number)] for number in record.get("operands", ())
            ],
            result_types=[self._attribute(type) for type, _ in results],
            properties=self._named(record.get("properties", {})),
            attributes=self._named(record.get("attributes", {})),
            location=self._location(record["location"]),
            regions=[Region(map(self._block, blocks)) for blocks in record.get("regions", ())],
        )
        for result, (_, name) in zip(op.results, results, strict=True):
            self._define(result, name)
        return op

    def _block(self, record: Any) -> Block:
        block = Block(arg_types=[self._attribute(type) for type, *_ in record["arguments"]])
        for argument, (_, name, location) in zip(block.args, record["arguments"], strict=True):
            argument.location = self._location(location)
            self._define(argument, name)
        block.add_ops(map(self.op, record["ops"]))
        return block

    def _define(self, value: SSAValue, name: str | None) -> None:
        # Setting a hint strips one numeric suffix, so it gets one to lose.
        value.name_hint = name and f"{name}_0"
        self._values.append(value)

    def _attribute(self, number: object) -> Attribute:
        return self._table[expect_natural(number)]

    def _location(self, number: object) -> LocationAttr:
        return expect(self._attribute(number), cast(Any, LocationAttr))

    def _named(self, numbers: Any) -> dict[str, Attribute]:
        return {name: self._attribute(number) for name, number in numbers.items()}

    def _entry(self, entry: Any) -> Attribute:
        match entry:
            case ["text", str(text)]:
                return Parser(self._context, text).parse_attribute()
            case ["dense", record]:
                return Dense.of(read_array(record, self._data))
            case ["slices", [_, *_] as records]:
                each = [Blob.of(read_array(record, self._data)) for record in records]
                if any(blob.spec != each[0].spec for blob in each):
                    raise ValueError("the slices of a constant differ in type")
                return Dense(Sliced(each))
            case ["ports", str(text), numbers]:
                ports = dict(expect(self._entry(["text", text]), PortsAttr).data)
                for name, value in self._named(numbers).items():
                    ports[name] = replace(ports[name], value=expect(value, Dense))
                return PortsAttr(tuple(ports.items()))
            case ["string", str(text)]:
                return StringAttr(text)
            case ["name", str(text), inner]:
                return NameLoc(StringAttr(text), cast(Any, self._attribute(inner)))
            case ["dictionary", numbers]:
                return DictionaryAttr(self._named(numbers))
            case ["array", numbers]:
                return ArrayAttr(map(self._attribute, numbers))
            case ["none"]:
                return NoneAttr()
            case _:
                raise ValueError(f"{entry!r:.60} is not an attribute")
