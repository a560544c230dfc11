"""The small published checkpoints, each at the task that it was published for. The benchmark runs the others."""

import os

import pytest
import torch

from benchmarks import published

pytestmark = pytest.mark.network

ANSWERS = {
    "sentence-transformers/all-MiniLM-L6-v2": "passage 0 is nearest",
    "intfloat/e5-small-v2": "passage 0 is nearest",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "8.6 and -4.3",  # as its model card has them
    "google-t5/t5-small": "Das Haus ist wunderbar.",
    "distilbert/distilbert-base-cased-distilled-squad": "3,520,031",
    "timm/resnet50.a1_in1k": "palace",
    "facebook/dinov2-small": "384 features",
    "openai/whisper-tiny": "He was not an ill-disposed young man.",
    "facebook/wav2vec2-base-960h": "HE WAS NOT AN ILL DISPOSED YOUNG MAN",
}


@pytest.mark.parametrize("repo", ANSWERS)
def test_the_librarys_own_result(repo):
    if published.TASKS[repo] in published.NEED_SPEECH and not published.SPEECH.exists() and not os.environ.get("CI"):
        pytest.skip("it needs the package pocketsphinx-testdata")
    outcome = published.outcome_of(repo)
    assert outcome.difference <= published.TOLERANCE
    assert outcome.answer == ANSWERS[repo]


@pytest.mark.parametrize(
    "other", [torch.tensor([1.0, 2.001]), torch.tensor([[1.0, 2.0]]), torch.tensor([1, torch.nan])]
)
def test_another_result_does_not_pass(other):
    assert not published.Outcome(other, torch.tensor([1.0, 2.0]), "").difference <= published.TOLERANCE
