"""Keep transformers' recording hooks out of a pickle."""

from __future__ import annotations

import copy
from collections import OrderedDict

from torch import nn

_RECORDING = "_output_capturing_hooks_installed"
_RECORDERS = "transformers.utils.output_capturing"


def without_recorders(model: nn.Module) -> nn.Module:
    """The model, or a view of it without the closures that transformers hooks in when a head asks for hidden states.

    They cannot be pickled, and transformers adds them again when it next needs them.
    """
    if not any(vars(module).get(_RECORDING) for module in model.modules()):
        return model
    views = {module: copy.copy(module) for module in model.modules()}
    for module, view in views.items():
        hooks = module._forward_hooks.items()
        view._forward_hooks = OrderedDict(item for item in hooks if item[1].__module__ != _RECORDERS)
        view._modules = {name: views.get(child) for name, child in module._modules.items()}  # type: ignore[arg-type]
        vars(view).pop(_RECORDING, None)
    return views[model]
