"""How an operator is declared. This module is also the decorator: `@hndl.operator(...)`."""

import sys
from types import ModuleType

from .arguments import Arg
from .capabilities import STANDARD, STANDARD_WITH_MASK, Capabilities
from .checkpoints import CheckpointSupport
from .declaration import Example, Operator, Policy
from .decorator import operator
from .view import Advice, NodeView

__all__ = [
    "STANDARD",
    "STANDARD_WITH_MASK",
    "Advice",
    "Arg",
    "Capabilities",
    "CheckpointSupport",
    "Example",
    "NodeView",
    "Operator",
    "Policy",
    "operator",
]


class _CallableModule(ModuleType):
    __call__ = staticmethod(operator)


sys.modules[__name__].__class__ = _CallableModule
