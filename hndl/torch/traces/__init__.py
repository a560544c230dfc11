"""Show any `nn.Module`: run a copy of it, and describe what it did, or why it failed.

- `runs` calls a copy from `copies` at several sizes. `valueless` does so on the meta device, with `shortcuts` for
  speed and `known_values` for code that reads a mask or a length. `scaling` tells from the runs which axes are free.
- `rows` arranges a run's flow as a table has it, and `describing` makes the `Description`, with `arguments`, `kinds`,
  `ownership` and `repeats`.
- `fields` gives each row its receptive field, and `memory` estimates a training step.
- `faults/` finds the cause of a failure, and `diagnosing` words it, with the lines from `source_lines` and
  `constructions`.
- `insides` describes the module in one node of a network, so that a cell's output can open it.
"""

from .trace import Trace, description_of, trace

__all__ = ["Trace", "description_of", "trace"]
