"""Hub sources, their failures and the caches, against a server of our own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hndl import Registry, ResolvedPlan, analyze, resolve
from hndl.pretrained.checkpoint import find, forget
from hndl.pretrained.request import Request
from hndl.torch import build, network, parameter_counts

CALL = 'pretrained("hf://acme/bert")'
IDS = torch.tensor([[5, 6, 7]])


@pytest.fixture
def bert(hub, tiny):
    saved = tiny("BertForMaskedLM", num_hidden_layers=1)
    hub.commit = hub.publish("acme/bert", saved.path)
    return saved


def test_weights_arrive_only_at_build_and_in_silence(hub, bert, capfd):
    capfd.readouterr()
    plan = resolve(CALL)
    assert plan.nodes[0].args["revision"] == hub.commit
    assert parameter_counts(plan)["n0"] > 0 and plan.profile(T=8).macs > 0 and str(plan)
    source = find(Request("hf://acme/bert"), Registry()).source
    assert source.download_bytes() == (bert.path / "model.safetensors").stat().st_size
    assert hub.downloads("model.safetensors") == 0
    model = build(plan)
    assert capfd.readouterr() == ("", "")
    assert hub.downloads("model.safetensors") == 1 and source.download_bytes() == 0
    torch.testing.assert_close(model(IDS), bert.model.bert(IDS)[0])


def test_a_second_resolve_asks_nothing(hub, bert):
    resolve(CALL)
    hub.requests.clear()
    resolve(CALL + "\nlinear(2)", ("B", 9), input_dtype="int64")
    resolve('pretrained("hf://acme/bert", output="logits")')
    assert hub.requests == []


def test_branches_and_commits(hub, bert, tiny):
    other = hub.publish("acme/bert", tiny("BertModel", hidden_size=16).path, "refs/pr/1")
    for revision, commit, width in (("refs/pr/1", other, 16), (other, other, 16), ("main", hub.commit, 32)):
        plan = resolve(f'pretrained("hf://acme/bert@{revision}")')
        assert (plan.nodes[0].args["revision"], plan.output_shape[-1]) == (commit, width)


def test_a_moved_branch_fails_a_restore_but_not_a_build(hub, bert, tiny, refusal):
    plan = resolve(CALL)
    assert ResolvedPlan.from_json(plan.to_json()) == plan
    hub.publish("acme/bert", tiny("BertModel").path)
    forget()
    problem = refusal("E_CONSTRAINT", ResolvedPlan.from_json, plan.to_json())
    assert f'"hf://acme/bert@{hub.commit}"' in problem.help
    for model in (build(plan), network(f'pretrained("hf://acme/bert@{hub.commit}")')):
        torch.testing.assert_close(model(IDS), bert.model.bert(IDS)[0])


def test_a_branch_written_as_revision_is_moved_to_the_source(hub, bert, refusal):
    text = 'pretrained("hf://acme/bert", revision="main")'
    assert refusal("E_CONSTRAINT", resolve, text).fixes[0].apply(text) == 'pretrained("hf://acme/bert@main")'


@pytest.mark.parametrize(
    "written",
    [
        "acme/bert",
        "https://huggingface.co/acme/bert",
        "huggingface.co/acme/bert/tree/main",
        "https://hf.co/acme/bert/blob/main/config.json?download=true",
        "hf-hub:acme/bert",
        "hf:/acme/bert",
        "hf://acme/bert/",
        "hf://models/acme/bert",
        " hf://acme/bert",
    ],
)
def test_other_spellings_get_the_right_one(bert, refusal, written):
    text = f'pretrained("{written}")'
    assert refusal("E_PRETRAINED", resolve, text).fixes[0].apply(text) == CALL


@pytest.mark.parametrize("written", ["hf://", "hf://a/b/c", "hf://acme/../x", "hf://acme/bert@", "hf://a/b@../c", "é"])
def test_malformed_sources_never_reach_the_server(hub, refusal, written):
    assert "hf://owner/repo" in refusal("E_PRETRAINED", resolve, f'pretrained("{written}")').help
    assert hub.requests == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("acme/absent", "the Hub has no repository acme/absent"),
        ("acme/gated", "the repository acme/gated is gated, and you have not been given access"),
        ("acme/bert@v9", "the repository acme/bert has no revision v9"),
        ("acme/empty", "the repository acme/empty has no config.json"),
        ("acme/flax", "acme/flax has weights only for Flax (flax_model.msgpack)"),
    ],
)
def test_each_failure_has_its_own_message(hub, bert, tmp_path, refusal, source, expected):
    hub.refusals |= {"acme/gated": (403, "GatedRepo")}
    (folder := tmp_path / "repo").mkdir()
    (folder / "flax_model.msgpack").write_bytes(b"never read")
    hub.publish("acme/empty", folder)
    shutil.copy(bert.path / "config.json", folder)
    hub.publish("acme/flax", folder)
    problem = refusal("E_PRETRAINED", resolve, f'relu()\npretrained("hf://{source}")', ("B", 4))
    assert (problem.message, problem.line, problem.column) == (expected, 2, 12)
    assert hub.downloads(".msgpack") == 0 and len(hub.requests) <= 4


def test_a_mirror_that_gives_no_reasons(hub, bert, refusal):
    hub.bare_errors = True
    assert "has no revision v9" in refusal("E_PRETRAINED", resolve, 'pretrained("hf://acme/bert@v9")').message
    assert "(HTTP 403)" in refusal("E_PRETRAINED", resolve, 'pretrained("hf://acme/absent")').message


@pytest.mark.parametrize("how", ["unplugged", "offline mode"])
def test_all_that_is_cached_works_offline(hub, bert, refusal, monkeypatch, tmp_path, how):
    expected = network(CALL)(IDS)
    if how == "unplugged":
        hub.shutdown()
        hub.server_close()
    else:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    shutil.rmtree(tmp_path / "traces")
    forget()
    torch.testing.assert_close(network(CALL)(IDS), expected)
    message = refusal("E_PRETRAINED", resolve, 'pretrained("hf://acme/other")').message
    assert ("there is no connection" if how == "unplugged" else "offline mode is on") in message


def test_an_interrupted_download_can_be_repeated(hub, bert, refusal, monkeypatch):
    plan = resolve(CALL)
    monkeypatch.setattr("huggingface_hub.file_download.time.sleep", lambda seconds: None)
    hub.breaks_downloads = True
    problem = refusal("E_PRETRAINED", build, plan)
    assert "the download of model.safetensors from acme/bert was interrupted" in problem.message and problem.line == 1
    hub.breaks_downloads = False
    torch.testing.assert_close(build(plan)(IDS), bert.model.bert(IDS)[0])


def test_a_truncated_file_in_the_hub_cache(hub, bert, refusal, tmp_path):
    plan = network(CALL).plan
    os.truncate(next((tmp_path / "hub").rglob("model.safetensors")), 9000)
    problem = refusal("E_PRETRAINED", build, plan)
    assert "is truncated: it has 9,000 of its" in problem.message and "hf cache rm model/acme/bert" in problem.help


def test_an_absent_head_is_refused_before_the_download(hub, bert, refusal):
    problem = refusal("E_PRETRAINED", resolve, 'pretrained("hf://acme/bert", output="pooled")')
    assert "lacks pooler.dense.bias and pooler.dense.weight" in problem.message
    assert hub.downloads("model.safetensors") == 0


def test_the_build_refuses_it_when_the_header_could_not_be_read(hub, bert, refusal):
    hub.hides_headers = True
    plan = resolve('pretrained("hf://acme/bert", output="pooled")')
    problem = refusal("E_PRETRAINED", build, plan)
    assert "lacks pooler.dense.bias" in problem.message
    assert problem.help == 'the outputs that it has: "features" and "logits"'


def test_shards(hub, tiny, tmp_path):
    saved = tiny("LlamaForCausalLM")
    saved.model.save_pretrained(tmp_path / "sharded", max_shard_size="40KB")
    assert len(list((tmp_path / "sharded").glob("*.safetensors"))) > 1
    hub.publish("acme/llama", tmp_path / "sharded")
    for source in ("hf://acme/llama", tmp_path / "sharded"):
        torch.testing.assert_close(network(f'pretrained(r"{source}", output="logits")')(IDS), saved.model(IDS).logits)


def test_a_known_checkpoint_resolves_without_its_library(hub, bert, tiny_timm):
    hub.publish("acme/resnet", tiny_timm("test_resnet").path)
    calls = [CALL, 'pretrained("hf://acme/resnet", native_size=False)']
    script = (
        f"import sys, hndl; print(*[hndl.resolve(call).semantic_digest for call in {calls!r}]);"
        "print({'transformers', 'timm'} & sys.modules.keys())"
    )
    digests = " ".join(resolve(call).semantic_digest for call in calls)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert (done.stdout, done.stderr) == (f"{digests}\nset()\n", "")


@pytest.mark.parametrize("damage", ["truncate", "edit", "swap", "not a folder"])
def test_a_damaged_cache_is_ignored(hub, bert, tmp_path, damage):
    plan = resolve(CALL, ("B", 8), input_dtype="int64")
    entries = sorted((tmp_path / "traces").rglob("*.json"))
    texts = [path.read_text() for path in entries]
    assert len(entries) >= 3 and all(json.loads(text)["checksum"] for text in texts)
    for path, text, other in zip(entries, texts, texts[1:] + texts[:1]):
        path.write_text({"truncate": text[:-9], "edit": text.replace(", 32]", ", 33]")}.get(damage, other))
    if damage == "not a folder":  # unwritable even for a user who may write anywhere
        shutil.rmtree(tmp_path / "traces")
        (tmp_path / "traces").write_text("")
    forget()
    assert resolve(CALL, ("B", 8), input_dtype="int64") == plan


def test_other_library_versions_trace_again(hub, bert, tmp_path, monkeypatch):
    resolve(CALL, ("B", 8), input_dtype="int64")
    before = len(list((tmp_path / "traces").rglob("*.json")))
    monkeypatch.setattr("hndl.pretrained.cache.versions", lambda: ("another",))
    forget()
    resolve(CALL, ("B", 8), input_dtype="int64")
    assert len(list((tmp_path / "traces").rglob("*.json"))) == before + 4  # all but the list of files


@pytest.mark.parametrize("package", ["huggingface_hub", "transformers"])
def test_a_missing_extra(hub, bert, monkeypatch, package):
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        monkeypatch.setitem(sys.modules, name, None)
    (problem,) = analyze(CALL).errors
    assert (problem.code, problem.message) == (
        "E_PRETRAINED",
        f"pretrained needs {package} here, which is not installed",
    )
    assert 'pip install ".[pretrained]"' in problem.help
