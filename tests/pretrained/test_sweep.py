"""A slice of benchmarks/sweep.py."""

import runpy
from pathlib import Path

import pytest

SWEEP = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "sweep.py"))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("bloom", "('B', 'T') -> ('B', 'T', 64)"),
        ("audio-spectrogram-transformer", "('B', 1024, 128) -> ('B', 1214, 768)"),
        ("levit_128s", "('B', 3, 224, 224) -> ('B', 16, 384)"),
    ],
)
def test_a_default_configuration_resolves(name, shapes):
    resolved, text = SWEEP["attempt"](name)
    assert resolved and text.startswith(shapes), text
