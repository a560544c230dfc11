"""Train any module for a quick comparison. `fit` checks its arguments, and hands them to `loop`.

- `data` turns what the user has into `batches`.
- `scoring` applies the loss and the metrics, which `scores` reads, to the `pairs` of outputs and targets.
- `machine` is the device and, through Lightning Fabric, mixed precision and the other processes.
- `faults` checks the first batch, and explains a step that fails or turns NaN.
- `constant_calls` finds a frozen trunk, and `trunk_cache` runs it only once for each example.
- `run` is the result, which `progress` shows while it grows.
"""

from .fit import fit
from .run import Run

__all__ = ["Run", "fit"]
