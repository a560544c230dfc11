"""The receptive fields of a trace's rows."""

from __future__ import annotations

import itertools

from ...caching import cached_property
from ...description import ReceptiveField
from ...tracing.fields.flows import may_slide, program_of_flow
from ...tracing.fields.programs import Fields, Program, run
from ...tracing.flow import Value
from ..receptive_fields import Pixels, summary
from .rows import Rows


class RowFields:
    """It keeps no part of the run but shapes and settings."""

    def __init__(self, rows: Rows) -> None:
        flow = rows.flow
        inputs: list[Value] = list(dict.fromkeys(flow.root.inputs))
        self._pixels = Pixels([value.shape for value in inputs])
        self._ids = [row.id for row in rows.rows]
        self._output_counts = [len(row.outputs) for row in rows.rows]
        self._of_rows: Program | None = None
        self.of_module: Program | None = None
        """From the module's inputs to its outputs, if it has any use for one."""
        if self._pixels.is_image or may_slide(flow):
            values = [value for row in rows.rows for value in row.outputs]
            whole = program_of_flow(flow, inputs, [*values, *flow.root.outputs])
            self._of_rows = Program(whole.instructions, whole.outputs[: len(values)])
            self.of_module = Program(whole.instructions, whole.outputs[len(values) :])

    @cached_property
    def own(self) -> dict[str, ReceptiveField | None]:
        """By row id, in pixels of the module's own input."""
        if self._of_rows is None:
            return {}
        axes = self._pixels.spatial_axes(run(self._of_rows, self._pixels.fields))
        return self.seen_from(self._pixels.fields, axes)

    def seen_from(self, inputs: Fields, axes: tuple[int, ...]) -> dict[str, ReceptiveField | None]:
        """By row id, where the module is part of a larger network and its inputs have these fields."""
        if self._of_rows is None:
            return {}
        fields = iter(run(self._of_rows, inputs))
        outputs = [tuple(itertools.islice(fields, count)) for count in self._output_counts]
        return {row_id: summary(each, axes) for row_id, each in zip(self._ids, outputs)}
