"""The same call of `fit` on one process and on two."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import json, os, sys
import torch
from torch.utils.data import DataLoader, TensorDataset
from hndl.torch import fit, network

rank = int(os.environ.get("RANK", 0))
x = torch.randn(49, 6, generator=torch.Generator().manual_seed(0))  # the last batch has one example
y = x[:, :3].argmax(1)
dataset = TensorDataset(x, y)
options = {"loss": "cross_entropy", "metrics": ["accuracy"], "epochs": 3, "batch_size": 16, "lr": 0.05}
results = []
for data in ((x, y), dataset, DataLoader(dataset, 7, shuffle=True)):
    torch.manual_seed(rank)  # as in a script that sets no seed
    model = network("linear(8); tanh(); linear(3)", ("B", 6), device="cpu")
    run = fit(model, data, (x[:33], y[:33]), **options)
    results += [value for values in run.history.values() for value in values] + model[0].weight.flatten().tolist()
with open(f"{sys.argv[1]}{rank}.json", "w") as file:
    json.dump(results, file)
"""


def test_two_processes_give_the_metrics_and_weights_of_one(tmp_path, monkeypatch):
    pytest.importorskip("lightning")
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    done = subprocess.run(
        [*launcher, "--nproc-per-node", "2", script, "two"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr

    monkeypatch.setattr("sys.argv", ["train.py", "one"])
    exec(SCRIPT, {})
    one, first, second = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one0", "two0", "two1"))
    assert first == second == pytest.approx(one, abs=1e-4)
    assert done.stderr.count("100%") <= 2 * 3  # only the first process draws a bar
