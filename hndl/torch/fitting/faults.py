"""Say why a step cannot be trained on. The first step is watched cheaply, and only a suspect one goes to the probe."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...errors import Diagnostic, HNDLError
from ...text import shorten
from ...tracing.tensors import all_tensors
from ..model import Model
from ..probe import Subject, record, traced_subject
from ..probe.checks import loss as loss_checks
from ..probe.checks import nonfinite
from ..probe.checks.targets import broadcast
from ..probe.findings import Finding
from ..probe.loss_trace import BINARY, LossCall, LossHalted, LossTrace, LossTracer, within
from ..probe.recording import Recording
from .batches import Batch
from .data import Arrays, Data
from .scoring import Scoring

_TAKE_LOGITS = ("cross_entropy", "log_softmax", "binary_cross_entropy_with_logits")
_ANYWAY = "if that is meant, pass check=False"


def watched_loss(scoring: Scoring, output: Any, target: Any) -> tuple[torch.Tensor | None, LossTrace]:
    """The loss, or `None` if it was stopped before a call that would have failed; and what it called."""
    tracer = LossTracer({str(position): tensor for position, tensor in enumerate(all_tensors(output))})
    try:
        with tracer:
            return scoring.loss(output, target), tracer.trace
    except LossHalted:
        return None, tracer.trace


def is_suspect(use: LossCall) -> bool:
    prediction = use.prediction.float()
    if broadcast(use) or (use.function in BINARY and use.target is not None and not within(use.target, 0, 1)):
        return True
    if use.function == "nll_loss":
        return not within(prediction.logsumexp(use.dim), -0.03, 0.03)
    has_one_class = use.function == "cross_entropy" and (use.classes == 1 or prediction.dim() == 1)
    return has_one_class or (use.function in _TAKE_LOGITS and within(prediction, 0, 1))


def batch_with_stray_labels(data: Data, first: Batch, uses: Iterable[LossCall]) -> Batch | None:
    """Where all labels are at hand, a batch with the lowest and the highest, if they are out of range."""
    if not isinstance(data, Arrays) or isinstance(data.target, tuple | dict) or not data.examples:
        return None
    for use in uses:
        if use.labels is None or use.target is None or not torch.is_tensor(first.target):
            continue
        if not torch.equal(use.target.flatten(), first.target.flatten().long()):
            continue  # the loss makes its own labels of the targets
        labels = data.target.reshape(data.examples, -1)
        is_stray = ((labels < 0) | (labels >= use.classes)) & (labels != use.ignore_index)
        if is_stray.any():
            stray_row = int((is_stray.sum(1) > 0).nonzero()[0][0])
            rows = [stray_row, int(labels.argmin()) // labels.shape[1], int(labels.argmax()) // labels.shape[1]]
            return data.batch_of(rows)
    return None


class Examiner:
    """Runs a batch again under the probe, on a copy of the model."""

    def __init__(self, model: nn.Module, scoring: Scoring) -> None:
        self._model = model
        self._scoring = scoring

    def check_loss(self, batch: Batch, where: str) -> None:
        """For a loss that PyTorch computes, but that may not be what was meant."""
        if findings := self._loss_findings(batch):
            raise HNDLError.of(_diagnostic(finding, (f"found in {where}", _ANYWAY)) for finding in findings)

    def refused_loss(self, batch: Batch, where: str) -> HNDLError:
        notes = (f"found in {where}",)
        if findings := self._loss_findings(batch):
            return HNDLError.of(_diagnostic(finding, notes) for finding in findings)
        remedy = "check the targets' shape, dtype and range against the output"
        return HNDLError("E_TRAINING", "the loss cannot take this output and target", notes=notes, help=remedy)

    def _loss_findings(self, batch: Batch) -> list[Finding]:
        recording = self._recording(batch)
        findings = () if recording is None else loss_checks.faults(recording)
        return [each for each in findings if each.kind in ("loss", "labels") and not _is_chance(each)]

    def forward_error(self, batch: Batch, where: str) -> HNDLError | None:
        """Why the module fails, in the words of its trace. A model's own errors say that already."""
        if isinstance(self._model, Model):
            return None
        try:
            traced_subject(self._model, batch.inputs)
        except HNDLError as error:
            return noted(error, where)
        return None

    def not_finite_error(self, batch: Batch, where: str, what: str) -> HNDLError:
        recording = self._recording(batch)
        finding = None if recording is None else nonfinite.first(recording)
        if recording and not (finding and finding.at):  # a fault in the loss or the targets says it more exactly
            finding = next(loss_checks.faults(recording), finding)
        notes = (f"{what} in {where}; the run stopped there, with the weights from before",)
        if finding:
            return HNDLError.of([_diagnostic(finding, notes)])
        message = "the same batch is finite when it runs again, so the cause is a random draw or half precision"
        return HNDLError("E_TRAINING", message, notes=notes, help="lower the learning rate, or leave autocast out")

    def _recording(self, batch: Batch) -> Recording | None:
        # The probe is only asked for words. If it cannot run this module, the plainer error must still come through.
        with contextlib.suppress(Exception):
            if isinstance(self._model, Model):
                subject, inputs = Subject.of(self._model), batch.inputs
            else:
                subject, inputs = traced_subject(self._model, batch.inputs)
            return record(subject, inputs, lambda output: self._scoring.loss(output, batch.target))
        return None


def noted(error: HNDLError, where: str) -> HNDLError:
    first, *others = error.diagnostics
    return HNDLError.of([replace(first, notes=(*first.notes, f"found in {where}")), *others])


def loss_failure(error: Exception, output: Any, target: Any, where: str) -> HNDLError:
    def shapes(holder: Any) -> str:
        return ", ".join(str(list(tensor.shape)) for tensor in all_tensors(holder)) or f"a {type(holder).__name__}"

    said = shorten(str(error).strip().partition("\n")[0], 300)
    notes = (f"the output is {shapes(output)}, and the target is {shapes(target)}", f"found in {where}")
    remedy = "the loss is called as loss(output, target), on one batch"
    return HNDLError("E_TRAINING", f"the loss fails with {type(error).__name__}: {said}", notes=notes, help=remedy)


def _is_chance(finding: Finding) -> bool:
    """One batch may well have a single class."""
    return finding.message.startswith(("All ", "Every label"))


def _diagnostic(finding: Finding, notes: tuple[str, ...]) -> Diagnostic:
    first, space, rest = finding.message.partition(" ")
    message = f"{first.lower() if first == 'The' else first}{space}{rest}"
    return Diagnostic("E_TRAINING", message, notes=notes, help=finding.help, node=finding.at)
