"""Run the checks, and report each fault once, at its cause."""

from __future__ import annotations

from collections.abc import Iterable

from ...text import listing
from .checks import activations, data, fit, flow, gradients, layers, loss, nonfinite, signal, weights
from .checks.symptom import Symptom
from .findings import Finding
from .recording import Recording


def diagnose(recording: Recording) -> list[Finding]:
    """The findings, in the order in which to mend them."""
    causes = _Causes(recording)
    for check in (data.faults, weights.faults, layers.disturbances):
        for findings in _by_remedy(check(recording)):
            causes.add(findings)
    in_loss = list(loss.faults(recording))
    in_flow = list(flow.faults(recording))

    not_finite = nonfinite.first(recording)
    if not_finite and not_finite.at is None and any(finding.kind != "leak" for finding in in_loss):
        not_finite = None  # what is wrong with the loss has been said more exactly
    causes.silent = [finding for finding in (not_finite, *in_loss) if finding and finding.kind != "leak"]

    symptoms = [*activations.symptoms(recording), *signal.symptoms(recording)]
    for symptom in sorted(symptoms, key=lambda symptom: recording.position(symptom.at)):
        causes.explain(symptom)
    if not causes.silent:
        for symptom in fit.symptoms(recording):
            causes.explain(symptom)
    # Whatever is wrong with the values or the loss is wrong with the gradients too.
    if not causes.findings and not causes.silent and not any(finding.at is None for finding in in_flow):
        for flat in flow.flat_places(recording):
            causes.add([flat])
        for symptom in () if causes.findings else gradients.symptoms(recording):
            causes.explain(symptom)

    disturbing = [*causes.findings, *([not_finite] if not_finite else [])]
    disturbing.sort(key=lambda finding: _rank(recording, finding))
    others = [_merged(findings) for findings in _by_remedy(layers.missing_activations(recording))]
    return [*disturbing, *in_loss, *in_flow, *others]


def _rank(recording: Recording, finding: Finding) -> int:
    """Earlier nodes come first, except that a fault which no batch would mend comes before the batch's own."""
    return -1 if activations.is_dead_for_any_batch(recording, finding) else recording.position(finding.at)


class _Causes:
    """The findings so far that upset the values after them."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.findings: list[Finding] = []
        self.silent: list[Finding] = []
        """These explain symptoms too, but are reported elsewhere."""
        self._places: list[list[str]] = []
        self._wants_effect: list[bool] = []

    def add(self, findings: list[Finding], wants_effect: bool = True) -> None:
        self.findings.append(_merged(findings))
        self._places.append([finding.at for finding in findings if finding.at])
        self._wants_effect.append(wants_effect and findings[0].kind != "constant")

    def explain(self, symptom: Symptom) -> None:
        recording = self.recording
        if any(finding.at and recording.graph.feeds(finding.at, symptom.at) for finding in self.silent):
            return
        for index, places in enumerate(self._places):
            is_batch = self.findings[index].at in recording.inputs
            if is_batch and activations.is_dead_for_any_batch(recording, symptom.finding):
                continue
            if any(recording.graph.feeds(at, symptom.at) for at in places):
                self._add_effect(index, symptom)
                return
        if blamed := weights.blame(recording, symptom) or layers.blame(recording, symptom):
            self.add(blamed)
            self._add_effect(-1, symptom)
        else:
            self.add([symptom.finding], wants_effect=symptom.finding.kind == "exploding")
            self._places[-1].append(symptom.at)

    def _add_effect(self, index: int, symptom: Symptom) -> None:
        """A cause names the first thing that follows from it, and no more."""
        finding = self.findings[index]
        if self._wants_effect[index]:
            self.findings[index] = finding._replace(message=f"{finding.message}. As a result, {symptom.effect}")
            self._wants_effect[index] = False


def _by_remedy(findings: Iterable[Finding]) -> list[list[Finding]]:
    """One mistake, made in a loop or a block, shows at many nodes."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.kind, finding.help), []).append(finding)
    return list(groups.values())


def _merged(findings: list[Finding]) -> Finding:
    first = findings[0]
    others = list(dict.fromkeys(finding.at for finding in findings if finding.at != first.at))
    if not others:
        return first
    return first._replace(message=f"{first.message}. The same goes for {listing(others, most=3)}")
