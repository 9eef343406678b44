"""The dialects and passes by name. Each is imported when it is first used."""

from collections.abc import Callable, Mapping
from functools import cache, partial

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import Dialect, Operation
from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException

from ... import dialects as our_dialects
from ... import lowering
from ... import passes as our_passes
from ...errors import InvalidInputError
from ...utils.lazy import resolve

LOADED_OPS: dict[str, type[Operation]] = {}
"""The ops that the files given to `--load` define, by name."""


def dialects() -> dict[str, Callable[[], Dialect]]:
    return {name: partial(getattr, our_dialects, name.upper()) for name in our_dialects.__all__}


@cache
def passes() -> dict[str, Callable[[], type[ModulePass]]]:
    return {
        name: partial(resolve, package.__name__, path)
        for package in (our_passes, lowering)
        for name, path in package.PASSES.items()
    }


def is_ours(configured: ModulePass) -> bool:
    """Whether a pass is one of ipuc's, and neither xDSL's nor a user's, nor derived from ours."""
    return configured.name in passes() and type(configured) is passes()[configured.name]()


def parse_passes(
    text: str, loaded: Mapping[str, type[ModulePass]] | None = None
) -> list[ModulePass]:
    """Reads `a,b{option=value}`. A pass is a `loaded` one, one of ours or one of xDSL's."""
    loaded, available = loaded or {}, get_all_passes() | passes()
    try:
        specs = list(parse_pipeline(text))
        for spec in specs:
            if spec.name not in loaded and spec.name not in available:
                known = ", ".join([*passes(), *loaded])
                raise ValueError(f"there is no pass {spec.name!r}; the passes are {known}")
        return [(loaded.get(s.name) or available[s.name]()).from_spec(s) for s in specs]
    except (ArgSpecParseError, ValueError) as error:
        raise InvalidInputError(str(error)) from None


def new_context(allow_unregistered: bool = False) -> Context:
    """A context that knows our dialects, xDSL's, and the loaded ops."""
    context = Context(allow_unregistered)
    for name, factory in (get_all_dialects() | dialects()).items():
        context.register_dialect(name, factory)
    context.load_registered_dialect(Builtin.name)
    for op in LOADED_OPS.values():
        context.load_op(op)
    return context


def apply_pass(
    configured: ModulePass,
    context: Context,
    module: ModuleOp,
    own: Mapping[str, ModulePass] | None = None,
    may_overwrite: bool = True,
) -> bool:
    """Runs a pass, on each entry point in turn. `own` has another form of it for some, by name.

    The pass need not mind `inplace`: where it has made one unsafe, that is dropped here. An error
    in xDSL's manner, which quotes the whole module, becomes a short one of ours.

    It returns whether an `ipu` op may work in place. Passing that on as `may_overwrite` spares the
    next standard pass a walk.
    """
    # Imported late, as `ipuc-opt --help` needs no dialect.
    from ...dialects.entries import blamed_on_entry, entry_name, scopes_of
    from ...dialects.overwrites import drop_illegal_overwrites

    try:
        for scope in scopes_of(configured, module):
            chosen = (own or {}).get(entry_name(scope), configured)
            with blamed_on_entry(scope):
                chosen.apply(context, scope)
    except DiagnosticException as error:
        raise InvalidInputError(f"{configured.name}: {error}") from None
    sets_inplace: bool = getattr(configured, "sets_inplace", False)
    return (may_overwrite and drop_illegal_overwrites(module)) or sets_inplace
