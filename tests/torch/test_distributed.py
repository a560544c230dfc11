"""Two gloo processes on the loopback interface, started once by torchrun, against one process."""

import os
import re
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from support.helpers import ROOT, need_torch
from support.networks import NAMES, ON_RANKS, gradients, inputs, make, tensors_of, write_trunk
from torch.testing import assert_close

from hndl.torch import load

pytestmark = pytest.mark.skipif(os.name != "posix" or not torch.distributed.is_gloo_available(), reason="needs gloo")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    need_torch("2.6", "FSDP on the CPU")
    if sys.platform == "win32":
        pytest.skip("these processes are kept to the loopback interface by its POSIX name")
    folder = tmp_path_factory.mktemp("ranks")
    write_trunk(folder / "trunk")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", ROOT / "tests" / "support" / "ranks.py", folder]
    settings = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    settings["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = process.communicate(timeout=600)[0]
        finally:
            process.terminate()  # torchrun then ends its workers, which a kill would leave behind
    assert process.returncode == 0
    ranks = [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]

    def results(key):
        for rank in ranks:
            assert not (isinstance(rank[key], dict) and "error" in rank[key]), rank[key]["error"]
        return [rank[key] for rank in ranks]

    return SimpleNamespace(folder=folder, printed=printed, results=results)


def single_process(name, trunk):
    """Batch norm sees one rank's half at a time. Without it, this is the gradient of the whole batch."""
    if name == "gpt":
        return gradients(make(name), *inputs(name))
    first, second = (gradients(make(name, trunk), *(x.chunk(2)[n] for x in inputs(name))) for n in (0, 1))
    return {key: (first[key] + second[key]) / 2 for key in first}


@pytest.mark.parametrize(("name", "recompute"), ON_RANKS)
@pytest.mark.parametrize("engine", ["ddp", "fsdp"])
def test_gradients_are_those_of_one_process(run, engine, name, recompute):
    for result in run.results((engine, name, recompute)):
        assert_close(result["gradients"], single_process(name, run.folder / "trunk"), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_shards_start_as_the_whole_model_would_and_save_as_one(run, name):
    model, results = make(name, run.folder / "trunk"), run.results(("fsdp", name, False))
    total = sum(parameter.numel() for parameter in model.parameters())
    assert sum(result["held"] for result in results) == total
    for result in results:
        assert_close(result["initial"], tensors_of(model), rtol=0, atol=0)
        assert result["held"] < 0.7 * total and result["shown"] == repr(model)
    for key, gradient in single_process(name, run.folder / "trunk").items():
        model.get_parameter(key).grad = gradient
    torch.optim.SGD(model.param_groups(weight_decay=0.1), lr=0.1).step()
    saved = load(run.folder / f"{name}-False.safetensors")
    assert_close(dict(saved.named_parameters()), dict(model.named_parameters()))


def test_ranks_with_different_random_states_hold_parts_of_one_tensor(run):
    first, second = run.results("unseeded")
    assert_close(first, second, rtol=0, atol=0)
    rows = first["nodes.n_conv1.weight"].flatten(1)
    assert_close(rows @ rows.T, torch.eye(6))


def test_mixed_precision(run):
    for result in run.results("mixed_precision"):
        assert result["dtype"] == torch.bfloat16
        assert_close(*result["pair"], rtol=0.05, atol=2e-3)


def test_a_save_takes_the_exact_weights_and_not_their_gathered_copies(run):
    assert_close(run.results("saved_after_evaluating")[1], tensors_of(make("gpt")), rtol=0, atol=0)


def test_a_loaded_model_can_be_sharded_again(run):
    assert_close(run.results("resumed")[1], tensors_of(load(run.folder / "gpt-False.safetensors")), rtol=0, atol=0)


def test_pytorchs_own_sharded_checkpoints(run):
    assert_close(run.results("distributed_checkpoint")[1], tensors_of(make("gpt")), rtol=0, atol=0)


def test_every_rank_learns_that_a_save_failed(run):
    assert all("there is no folder" in message for message in run.results("failed_save"))


def test_the_example_learns_to_count(run):
    first, _, last = map(float, re.findall(r"loss ([\d.]+)", run.printed))
    assert last < first / 5
    assert load(run.folder / "example.safetensors")(torch.tensor([[1, 4, 7]])).argmax(-1).tolist() == [[4, 7, 10]]
