"""The `ipu` dialect: a graph of whole tensors with static shapes, and no tiles.

Each op that a family exports is imported here, which puts it in `IPU`.
"""

from xdsl.ir import Dialect

from ..attributes import PLAIN_ATTRIBUTES
from ..dense import Dense
from ..ports import PortsAttr
from . import canonicalization as canonicalization  # which registers its patterns
from .base import IpuOp as IpuOp
from .base import PureOp as PureOp
from .builder import GraphBuilder as GraphBuilder
from .builder import Tensor as Tensor
from .collectives import *  # noqa: F403
from .composite import *  # noqa: F403
from .constants import constant_of as constant_of
from .constants import viewed_source as viewed_source
from .control import *  # noqa: F403
from .data import *  # noqa: F403
from .elements import gather_elements as gather_elements
from .elements import scatter_elements as scatter_elements
from .elements import sort as sort
from .elementwise import *  # noqa: F403
from .expansion import CompositeOp as CompositeOp
from .indexing import *  # noqa: F403
from .linear import *  # noqa: F403
from .links import *  # noqa: F403
from .maps import *  # noqa: F403
from .markers import *  # noqa: F403
from .movement import *  # noqa: F403
from .packing import *  # noqa: F403
from .plan import Plan as Plan
from .plan import PlanAttr as PlanAttr
from .random import *  # noqa: F403
from .reduction import *  # noqa: F403
from .sampling import *  # noqa: F403
from .serialisation import Serialisation as Serialisation
from .serialisation import SerialisationAttr as SerialisationAttr
from .sorting import *  # noqa: F403
from .statistics import *  # noqa: F403
from .transfers import *  # noqa: F403
from .updates import *  # noqa: F403

_OPS = [
    op
    for op in tuple(globals().values())
    if isinstance(op, type) and issubclass(op, IpuOp) and "name" in vars(op)
]

IPU = Dialect("ipu", list(_OPS), [*PLAIN_ATTRIBUTES, Dense, PlanAttr, PortsAttr, SerialisationAttr])
