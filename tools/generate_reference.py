"""Writes docs/reference/ir.md from the definitions of the ops, passes and codelets."""

import inspect
import re
from dataclasses import MISSING, fields
from pathlib import Path

from xdsl.irdl import OptionalDef, VariadicDef

from ipuc.codelets import CODELETS
from ipuc.dialects import ipu, onnx
from ipuc.driver.pipeline import registry
from ipuc.driver.pipeline.phases import PHASES

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "ir.md"
DIALECTS = ("onnx", "ipu", "host", "tile", "vertex")
KINDS = {"f": "float", "i": "signed", "u": "unsigned", "b": "bool"}
TEMPLATE = """\
# Ops, passes and codelets

`make reference` writes the [ops](#ops), the [passes](#passes) and the [codelets](#codelets) from
the code. [Architecture](../design/architecture.md) says how they fit together, and the last section
maps [PopART's ops](#poparts-ops).

## Ops

```mlir
%y, %z = dialect.op %a, _, %c {{axis = 1}} {{…regions…}} : type of y, type of z
```

`_` stands for an absent operand or result. In the tables, `x?` is optional, `x...` is any number of
values, `{{x}}` is a region, and `x=1` has a default.

### `onnx`

ONNX's own operators, such as `onnx.Conv`, follow their schemas: see [ONNX ops](onnx-ops.md).

{onnx}

### `ipu`

{ipu}

#### Elementwise functions

The operands broadcast as in numpy and have one element type, but for the bool condition of
`ipu.where`. Each op takes `inplace?` and `inplace_priorities?`:
see [In-placing](../design/optimisations.md#in-placing).
`ipu.gelu` is the tanh form. `ipu.round` takes ties to even, and `ipu.div` rounds integers toward
zero. `ipu.fmod` has the sign of the dividend and `ipu.mod` that of the divisor. No pass merges
`ipu.strict_div` with its neighbours.

{functions}

### `host`

{host}

### `tile`

{tile}

### `vertex`

{vertex}

## Passes

They run in this order. `ipuc-opt -p 'name{{option=value}}'` runs one alone.

{groups}

{passes}

## Codelets

`vertex.run` names one with its template arguments, as in `"popnn::Pool<add,float>"`.

{codelets}
{written_by_hand}"""
BY_HAND = "\n## PopART's ops\n"
"""The heading from which the page is kept as it is."""


def summary(definition):
    """The first paragraph of a class's own docstring, or "" if it has none."""
    text = vars(definition).get("__doc__") or ""
    # A dataclass without a docstring is given its signature as one.
    if text.startswith(f"{definition.__name__}("):
        return ""
    return " ".join(inspect.cleandoc(text).split("\n\n")[0].split())


def described_ops(dialect):
    """The ops of a dialect that neither an ONNX schema nor the table of functions describes."""
    tabled = {*onnx.OPERATORS.values(), *ipu.MAP_OPS.values()} - {onnx.ConstantOp}
    ops = (op for op in registry.dialects()[dialect]().operations if op not in tabled)
    return sorted(ops, key=lambda op: op.name)


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def with_table(text, new):
    """The text, with `new` in place of the one table that has its header."""
    (old,) = re.findall(rf"^{re.escape(new.splitlines()[0])}(?:\n\|.*)*", text, re.MULTILINE)
    return text.replace(old, new)


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def marked(name, definition):
    """`name`, marked as optional or variadic, or followed by its default."""
    if (default := getattr(definition, "default_value", None)) is not None:
        return f"{name}={default.format_bare()}"
    if isinstance(definition, OptionalDef):
        return f"{name}?"
    return f"{name}..." if isinstance(definition, VariadicDef) else name


def op_row(op):
    definition = op.get_irdl_definition()
    regions = [f"{{{name}}}" for name, _ in definition.regions]
    return (
        f"`{op.name}`",
        listed([marked(*operand) for operand in definition.operands] + regions),
        listed(marked(name, definition.properties[name]) for name in op.property_classes()),
        listed(marked(*result) for result in definition.results),
        summary(op),
    )


def function_rows():
    groups = {}
    for op in ipu.MAP_OPS.values():
        row = op.FUNCTION
        groups.setdefault((row.arity, row.is_predicate, row.kinds), []).append(op.name)
    for (arity, is_predicate, kinds), names in sorted(groups.items()):
        elements = ", ".join(KINDS[kind] for kind in kinds)
        yield listed(names), str(arity), elements, "bool" if is_predicate else "the same"


def option(field):
    """A pass's option and its default, spelled as `ipuc-opt` takes them."""
    if field.default is MISSING:
        return field.name
    if field.default in (None, ()):
        return f"{field.name}?"
    is_flag = isinstance(field.default, bool)
    return f"{field.name}={str(field.default).lower() if is_flag else field.default}"


def pass_rows():
    groups = [(f"{phase.name}: {group.name}", group) for phase in PHASES for group in phase.groups]
    phases = {entry.name: label for label, group in groups for entry in group.entries}
    for name in phases | registry.passes():
        pass_class = registry.passes()[name]()
        options = listed(map(option, fields(pass_class)))
        yield f"`{name}`", phases.get(name, "none"), options, summary(pass_class)


def codelet_rows():
    for name, codelet in sorted(CODELETS.items()):
        attributes = (field.name for field in fields(codelet) if field.name not in codelet.TEMPLATE)
        yield f"`{name}`", listed(codelet.TEMPLATE), listed(attributes), summary(codelet)


def page():
    header = ("Op", "Operands", "Attributes", "Results", "Meaning")
    return TEMPLATE.format(
        **{name: table(header, map(op_row, described_ops(name))) for name in DIALECTS},
        functions=table(("Ops", "Operands", "Elements", "Result"), function_rows()),
        groups=table(
            ("Phase", "Group", "Why it comes here"),
            ((p.name, g.name, g.reason) for p in PHASES for g in p.groups),
        ),
        passes=table(("Pass", "Group", "Options", "What it does"), pass_rows()),
        codelets=table(("Codelet", "Template", "Attributes", "What it does"), codelet_rows()),
        written_by_hand=BY_HAND + PAGE.read_text(encoding="utf-8").partition(BY_HAND)[2],
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
