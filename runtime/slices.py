"""The slices of a tensor-parallel program: the module of each, and its part of the parameters."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from ..dialects import vertex
from ..dialects.blobs import Sliced
from ..dialects.dense import Dense
from ..dialects.entries import entries_beside, programs_of
from ..dialects.module import slices_of
from ..dialects.ports import splits_of
from ..dialects.types import Spec
from ..dialects.views import apply_chain
from ..dialects.weight_store import replace_constants
from ..errors import InvalidInputError
from ..target.dtypes import Array


class Slice:
    """A program with the constants of one slice, and the ops of it that the host serves."""

    def __init__(self, module: ModuleOp, number: int) -> None:
        def own(dense: Dense) -> Dense:
            if not isinstance(blob := dense.data, Sliced):
                return dense
            if len(blob.slices) != (count := slices_of(module)):
                raise InvalidInputError(f"a {blob.spec} constant is not for {count} slices")
            return Dense.symbol(blob.of_slice(number))

        if slices_of(module) > 1:
            whole = (module.parent_op() or module).clone()
            assert isinstance(whole, ModuleOp)
            replace_constants(whole, own)
            module = programs_of(whole)[entries_beside(module).index(module)]
        self.module = module
        self.collectives = [op for op in module.walk() if isinstance(op, vertex.CollectiveOp)]
        loaded = *module.get_toplevel_object().walk(), *module.ops
        self.buffers = {x.buffer.data: x for x in loaded if isinstance(x, vertex.RemoteBufferOp)}


class Parts:
    """Converts between whole parameters and the parts that the slices of a module hold."""

    def __init__(self, module: ModuleOp) -> None:
        self.count, self._splits = slices_of(module), splits_of(module)

    def whole_spec(self, name: str, part: Spec) -> Spec:
        split = self._splits.get(name)
        return part._replace(shape=split.whole_shape(part.shape, self.count)) if split else part

    def of(self, values: Mapping[str, Array], number: int) -> dict[str, Array]:
        """Returns the part of each value that a slice holds, as a view where that is possible."""
        return {
            name: apply_chain(x, split.views_of(x.shape, number, self.count))
            if (split := self._splits.get(name))
            else x
            for name, x in values.items()
        }

    def joined(self, name: str, parts: Sequence[Array]) -> Array:
        return split.joined(parts) if (split := self._splits.get(name)) else parts[0]
