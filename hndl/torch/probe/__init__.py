"""Run one batch through a copy of a model, and work out what would keep it from training.

A `Subject` is a module with its description; `traced` makes one of any module, whose nodes `sites` then finds.
`recording` runs the batch through it,
with `calls` watching the nodes and `loss_trace` the loss. Each file of `checks/` looks for
one family of faults in the recording, and `diagnosis` keeps the causes and drops what merely follows from them.
The checks go by the PyTorch functions that a node calls, so they apply to custom operators as to built-in ones.
"""

from .diagnosis import diagnose
from .recording import Loss, record
from .scope import Coverage, scope_of
from .subject import Subject
from .traced import traced_subject

__all__ = ["Coverage", "Loss", "Subject", "diagnose", "record", "scope_of", "traced_subject"]
