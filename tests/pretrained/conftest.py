"""Tiny checkpoints on disk, and a stand-in for the Hub on the loopback interface."""

import copy
import functools
import hashlib
import http.server
import json
import pickle
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlparse

import pytest
import torch

from hndl import HNDLError, Registry, ResolvedPlan
from hndl.pretrained.checkpoint import forget
from hndl.torch import build, load, save

TEXT = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"max_position_embeddings": 64}
WIDE = {**TEXT, "intermediate_size": 48}
VISION = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
VISION |= {"image_size": 32, "patch_size": 8}
TOKENS = {"bos_token_id": 98, "eos_token_id": 99, "pad_token_id": 1}
SETTINGS = {
    "bert": WIDE,
    "roberta": WIDE,
    "convbert": {**WIDE, "embedding_size": 32},
    "fnet": WIDE,
    "gpt2": {**TEXT, "bos_token_id": 99, "eos_token_id": 99},
    "llama": WIDE,
    "mixtral": {**WIDE, "num_key_value_heads": 2, "num_local_experts": 4},
    "mamba": {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 1, "state_size": 3},
    "longformer": {**WIDE, "attention_window": 8},
    "bart": {"vocab_size": 100, "d_model": 32, "eos_token_id": 99, "max_position_embeddings": 64}
    | {f"{part}_{key}": 4 for part in ("encoder", "decoder") for key in ("ffn_dim", "attention_heads")}
    | {"encoder_layers": 1, "decoder_layers": 1},
    "xlnet": {"vocab_size": 100, "d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 48},
    "t5": {"vocab_size": 100, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4},
    "vit": VISION,
    "vit_mae": {**VISION, "decoder_hidden_size": 16, "decoder_num_hidden_layers": 1, "decoder_intermediate_size": 8},
    "distilbert": {"vocab_size": 100, "dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"},
    "luke": {**WIDE, "entity_vocab_size": 4, "entity_emb_size": 8},
    "audio-spectrogram-transformer": {**WIDE, "max_length": 100, "num_mel_bins": 32},
    "whisper": {"vocab_size": 100, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 50, **TOKENS}
    | {f"{part}_{key}": 4 for part in ("encoder", "decoder") for key in ("ffn_dim", "attention_heads")}
    | {"encoder_layers": 1, "decoder_layers": 1, "decoder_start_token_id": 2, "max_target_positions": 20},
    "videomae": {**VISION, "num_frames": 4},
    "segformer": {"depths": [1] * 4, "hidden_sizes": [8, 8, 10, 16], "decoder_hidden_size": 8},
    "clip": {"text_config": {**WIDE, **TOKENS}, "vision_config": VISION, "projection_dim": 24},
    "siglip": {"text_config": {**WIDE, **TOKENS}, "vision_config": VISION},
}


@pytest.fixture(autouse=True)
def fresh_process():
    forget()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("BertModel")` saves a small transformers model, and gives its `.path` and the `.model` itself."""
    import transformers

    @functools.cache
    def save(name, **settings):
        cls, path = getattr(transformers, name), tmp_path_factory.mktemp(name)
        with torch.random.fork_rng([]):
            torch.manual_seed(1)
            model = cls(cls.config_class(**SETTINGS[cls.config_class.model_type] | settings)).eval()
            for parameter in model.parameters():  # the usual small values would hide a wrong position
                parameter.data += 0.1 * torch.randn_like(parameter)
        model.save_pretrained(path)
        return SimpleNamespace(path=path, model=model)

    return save


@pytest.fixture(scope="session")
def tiny_timm(tmp_path_factory):
    """Likewise for timm, in the layout of its Hub repositories."""
    import timm
    from timm.models._hub import save_for_hf

    @functools.cache
    def save(name, **model_args):
        path = tmp_path_factory.mktemp(name)
        model = timm.create_model(name, **model_args).eval()
        for key, tensor in model.state_dict().items():  # timm starts some residual branches at zero
            if tensor.is_floating_point():
                tensor += 0.05 * (torch.rand_like if key.endswith("running_var") else torch.randn_like)(tensor)
        save_for_hf(model, path, model_args=model_args, safe_serialization=True)
        return SimpleNamespace(path=path, model=model)

    return save


@pytest.fixture
def provide(tmp_path):
    """`provide(build)` saves a module's state and registers `build`; `.call(...)` then writes the config's line."""

    def save(build, **readouts):
        model, path, registry = build().eval(), tmp_path / "weights.pth", Registry.builtins()
        torch.save(model.state_dict(), path)
        registry.pretrained_provider("mine", build, readouts)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()

        def call(more=""):
            return f'pretrained(r"{path}", provider="mine", sha256="{digest}", {more})'

        return SimpleNamespace(model=model, path=path, registry=registry, digest=digest, call=call)

    return save


@pytest.fixture
def refusal():
    """`refusal(code, function, ...)` is the diagnostic that the call must raise."""

    def catch(code, function, *args, **options):
        with pytest.raises(HNDLError) as caught:
            function(*args, **options)
        first = caught.value.diagnostics[0]
        assert first.code == code, str(caught.value)
        assert first.remedies, str(caught.value)
        return first

    return catch


@pytest.fixture
def with_words(tiny, tmp_path):
    """`with_words("BertModel")` is `tiny`'s model in a folder of its own, with a tokenizer of a few words."""
    import transformers

    def copy_with_tokenizer(name, **settings):
        saved = tiny(name, **settings)
        path = shutil.copytree(saved.path, tmp_path / name)
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "green", "blue", "Red", "query", ":"]
        tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(words)}, do_lower_case=False)
        tokenizer.save_pretrained(path)
        return SimpleNamespace(path=path, model=saved.model, tokenizer=tokenizer)

    return copy_with_tokenizer


@pytest.fixture
def survives(tmp_path):
    """`survives(model, *inputs)` checks that each way to store or export a new model gives its results."""

    def check(model, *inputs, **exported_arguments):
        plan = model.eval().plan
        expected = model(*inputs)
        counted = plan.profile()
        assert counted.parameters == sum(parameter.numel() for parameter in model.parameters())
        assert counted.trainable_parameters == sum(p.numel() for p in model.parameters() if p.requires_grad)
        restored = ResolvedPlan.from_json(plan.to_json(), plan.registry)
        assert restored.semantic_digest == plan.semantic_digest

        source = {"__name__": __name__}
        exec(compile(plan.to_python_source(class_name="Exported"), "exported", "exec", dont_inherit=True), source)
        exported = source["Exported"](**exported_arguments).eval()
        trains = {name: parameter.requires_grad for name, parameter in model.named_parameters()}
        assert {name: parameter.requires_grad for name, parameter in exported.named_parameters()} == trains
        blank = source["Exported"](**exported_arguments, pretrained=False).eval()
        blank.load_state_dict(model.state_dict())

        save(model, tmp_path / "survivor")
        loaded = load(tmp_path / "survivor", registry=plan.registry)
        for twin in (build(restored).eval(), exported, blank, loaded, pickle.loads(pickle.dumps(copy.deepcopy(model)))):
            torch.testing.assert_close(twin(*inputs), expected)

    return check


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.requests = {}, {}, []
        self.refusals = {}
        """A status and an error code, by repository."""
        self.bare_errors = self.breaks_downloads = self.hides_headers = False
        self.flips_a_bit = False
        self.busy = []
        """The statuses with which the next requests are answered."""
        self.listing_status = 200
        self.licence = self.found = None
        """What every model card declares, and what any search finds. Without the latter, searches are refused."""

    def publish(self, repo, folder, branch="main"):
        paths = sorted(Path(folder).rglob("*"))
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.commits[repo, commit], self.branches[repo, branch] = files, commit
        return commit

    def downloads(self, filename):
        return sum(method == "GET" and path.endswith(filename) and not part for method, path, part in self.requests)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, [unquote(part) for part in urlparse(self.path).path.split("/")[1:]]
        hub.requests.append((self.command, self.path, self.headers["Range"]))
        if parts == ["api", "models"]:
            return self.answer(403, b"") if hub.found is None else self.answer(200, json.dumps(hub.found).encode())
        if hub.busy:
            return self.answer(hub.busy.pop(0), b"")
        api = parts[0] == "api"
        owner, name, _, revision, *steps = [*parts[2 if api else 0 :], "", "", "", ""]
        filename = "/".join(filter(None, steps))
        repo = f"{owner}/{name}"
        commit = hub.branches.get((repo, revision), revision)
        files = hub.commits.get((repo, commit))
        if repo in hub.refusals:
            return self.refuse(*hub.refusals[repo])
        if (repo, "main") not in hub.branches:
            return self.refuse(401, "RepoNotFound")
        if files is None:
            return self.refuse(404, "RevisionNotFound")
        if api and hub.listing_status != 200:
            return self.answer(hub.listing_status, b"")
        if api:
            siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
            info = {"id": repo, "sha": commit, "siblings": siblings, "cardData": {"license": hub.licence}}
            return self.answer(200, json.dumps(info).encode())
        if filename not in files or (self.headers["Range"] and hub.hides_headers):
            return self.refuse(404, "EntryNotFound")
        data = files[filename]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        if hub.breaks_downloads and self.command == "GET" and filename.endswith(".safetensors"):
            return self.answer(200, b"", headers | {"Content-Length": len(data)})
        if hub.flips_a_bit and filename.endswith(".safetensors"):
            data = data[:-1] + bytes([data[-1] ^ 1])
        if self.headers["Range"]:
            start, end = self.headers["Range"].removeprefix("bytes=").split("-")
            return self.answer(206, data[int(start) : int(end or len(data)) + 1], headers)
        return self.answer(200, data, headers)

    do_HEAD = do_GET

    def refuse(self, status, code):
        self.answer(*((403, b"") if self.server.bare_errors else (status, b"", {"X-Error-Code": code})))

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A running `Hub` that this process, and any that it starts, takes for the real one. Both caches are empty."""
    from huggingface_hub import constants

    server = Hub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    for name, value in {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": tmp_path / "hub"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setenv("HNDL_CACHE_DIR", str(tmp_path / "traces"))
    yield server
    server.shutdown()
    server.server_close()
