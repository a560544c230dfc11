"""Run one batch through a copy of a model, and work out what would keep it from training.

`recording` runs the batch, with `calls` watching the nodes and `loss_trace` the loss. Each file of `checks/` looks for
one family of faults in the recording, and `diagnosis` keeps the causes and drops what merely follows from them.
The checks go by the PyTorch functions that a node calls, so they apply to custom operators as to built-in ones.
"""

from .diagnosis import diagnose
from .recording import record
from .scope import Coverage, scope_of

__all__ = ["Coverage", "diagnose", "record", "scope_of"]
