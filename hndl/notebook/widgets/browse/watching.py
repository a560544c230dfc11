"""Measure what a checkpoint's cached trace does not hold: the submodules' costs, and the strides of feature maps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ....pretrained.backends.backend import Assembly
from ....tracing.strides import StrideTracker
from ....tracing.tree import SubmoduleCosts, count_parameters, measure_submodules


class Watch:
    """The measurements of one forward pass. Pass `over` to `Checkpoint.watch` to fill them in.

    Args:
        image_size: The input's height and width, or `None` if it is no image.
    """

    def __init__(self, image_size: Sequence[int] | None) -> None:
        self._image_size = image_size
        self.architecture = ""
        self.total_parameters = 0
        self.costs = SubmoduleCosts()
        self.strides = StrideTracker(image_size)

    @contextlib.contextmanager
    def over(self, skeleton: Assembly) -> Iterator[None]:
        """Measure the pass that runs inside. A checkpoint may try twice, and only the last try counts."""
        self.architecture = type(skeleton.model).__name__
        self.total_parameters = count_parameters(skeleton.model)
        self.strides = StrideTracker(self._image_size)
        root = skeleton.model.get_submodule(skeleton.root)
        with measure_submodules(root) as self.costs, self.strides:
            yield
