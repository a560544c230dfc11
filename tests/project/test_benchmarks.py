"""Each benchmark's two sides do the same work. Nothing here is timed."""

import re

import pytest
import torch

from benchmarks import __main__ as command
from benchmarks import designing, loading, resolving, running, tracing
from benchmarks.measuring import CPU, Pair, Result, tensor_peak
from hndl import analyze


def test_tiny_layers():
    torch.testing.assert_close(*(work() for work in running.tiny_layers(CPU)))


@pytest.mark.network
def test_tapped_trunks():
    torch.testing.assert_close(*(work() for work in running.tapped_trunks(CPU, 1)))


@pytest.mark.network
def test_a_loaded_checkpoint_and_its_librarys_give_the_same_result():
    resnet = next(load for load in loading.LOADS if load.name == "ResNet-50")  # the smaller download
    torch.testing.assert_close(*(work() for work in loading.passes(resnet)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: running.resnet_task(CPU, 4, side=32),
        lambda: running.swin_task(CPU, 2, side=32),
        lambda: running.ddpm_task(CPU, 2, widths=(32, 64, 32)),
        lambda: running.gpt_task(CPU, 2, width=16),
    ],
    ids=["resnet", "swin", "ddpm", "gpt"],
)
def test_training_steps(make):
    task = make()
    ours, theirs = task.ours(), task.theirs()
    state = dict(ours.state_dict())
    state.pop("nodes.n_head.weight" if isinstance(theirs, running.GPT) else "", None)  # tied
    for key in [key for key in state if "q_proj" in key]:
        state[key] = torch.cat([state[key], *(state.pop(key.replace("q_proj", f"{part}_proj")) for part in "kv")])
    keys = [key for key in theirs.state_dict() if not key.endswith("relative_position_index")]  # which is not learned
    theirs.load_state_dict(dict(zip(keys, state.values(), strict=True)), strict=False)
    steps = Pair(running.training_step(ours, task), running.training_step(theirs, task))

    def loss_of(step):
        torch.manual_seed(0)  # so that both sides drop the same values
        return step()

    first, second = ([loss_of(step) for step in steps] for _ in range(2))
    torch.testing.assert_close(*first)
    torch.testing.assert_close(*second, rtol=1e-3, atol=0)
    assert second[0] < first[0]


def test_each_edit_gives_both_sides_the_same_new_network():
    pair, counts = designing.tables(), []
    for _ in range(2):
        counts.append(re.search(r"([\d,]+) parameters", pair.candidate())[1])
        assert f"Total params: {counts[-1]}\n" in pair.baseline()
    assert counts[0] != counts[1]


def test_both_diagrams_show_the_edit():
    ours, theirs = (work() for work in designing.diagrams())
    assert "[B, 260, 56, 56]" in ours and "(1, 260, 56, 56)" in theirs


def test_both_tables_of_a_module_have_its_parameters():
    ours, theirs = (work() for work in tracing.tables())
    assert "25,557,032 parameters" in ours and "Total params: 25,557,032\n" in theirs


@pytest.mark.parametrize("write", [resolving.chain_of, resolving.skips_of])
def test_graphs_have_the_size_that_is_reported(write):
    source = write(42)
    calls = sum(len(list(tree.find_data("call"))) for tree in resolving.lark_trees(source))
    assert len(resolving.from_scratch(source).nodes) == calls == 42


def test_the_graph_that_reads_sizes_has_the_size_that_is_reported():
    plan = resolving.from_scratch(resolving.reads_of(42))
    assert (len(plan.nodes), plan.output_shape) == (42, ("B", 8 + 14))


def test_the_peak_is_of_tensors_that_are_alive_together():
    def work():
        for _ in range(3):
            torch.empty(1000) + torch.empty(1000)

    assert tensor_peak(work, CPU) == 3 * 4000


@pytest.mark.parametrize(("ratio", "status", "ending"), [(0.05, 0, "20.0× faster  10× faster"), (0.2, 1, "MISSED")])
def test_a_miss_is_marked_and_fails_the_command(ratio, status, ending, monkeypatch, capsys):
    monkeypatch.setitem(command.RATIOS, "table", lambda device: [Result("work", "other", 0.1, ratio, (ratio, 1))])
    monkeypatch.setattr("sys.argv", ["benchmarks", "table"])
    assert command.main() == status
    assert capsys.readouterr().out.rstrip().endswith(ending)


@pytest.mark.parametrize("name", resolving.MISTAKES)
def test_only_the_wrong_twin_is_wrong(name):
    wrong, right = resolving.twins(resolving.MISTAKES[name]._replace(lines=30))
    assert len(analyze(wrong, resolving.IMAGE).errors) == 25
    assert analyze(right, resolving.IMAGE).diagnostics == ()
