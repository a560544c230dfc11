"""Why a node's sizes are what they are, in as few steps as fit on a card."""

from __future__ import annotations

from collections.abc import Sequence

from ..description import ReasonInfo
from ..plan import Analysis
from ..size_reasons import SizeReasons
from .replies import Reason

_MOST_STEPS = 4
_MOST_REASONS = 5


def reasons_for(analysis: Analysis, node_id: str) -> tuple[Reason, ...]:
    """Sizes that have the same cause share one reason. One that the call itself spells out needs none."""
    explainer = SizeReasons(analysis)
    titles: dict[int, list[str]] = {}
    for index, node in enumerate(analysis.nodes):
        if node.id == node_id:
            for title, last in explainer.explain(index, node).items():
                step = explainer.steps[last]
                if step.causes or step.node != index:
                    titles.setdefault(last, []).append(title)
    reasons = [Reason(", ".join(same), _nearest_steps(explainer.steps, last)) for last, same in titles.items()]
    return tuple(reasons[:_MOST_REASONS])


def _nearest_steps(steps: Sequence[ReasonInfo], last: int) -> tuple[str, ...]:
    """The last step and its nearest causes, earliest first."""
    found = [last]
    for position in found:
        if len(found) > _MOST_STEPS:
            break
        found += [cause for cause in steps[position].causes if cause not in found]
    sentences = [steps[position].sentence for position in sorted(found[:_MOST_STEPS])]
    return ("…", *sentences) if len(found) > _MOST_STEPS else tuple(sentences)
