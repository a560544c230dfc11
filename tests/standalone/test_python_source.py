"""`plan.to_python_source()` gives the model again, as a file that reads well and needs no HNDL."""

import ast
import copy
import hashlib
import random
import subprocess
import sys
import textwrap

import pytest
import torch
from support import exported
from support.helpers import ROOT, raised
from torch import nn

from hndl import Arg, Registry, resolve
from hndl.standalone.codegen import lines_of, literal
from hndl.testing import example_inputs
from hndl.torch import build
from hndl.torch.runtime.free_axes import free_axes

IMAGE = ("B", 3, 8, 8)
TOKENS = {"input_shape": {"ids": ("B", "T"), "mask": ("B", "T")}, "input_dtype": {"ids": "int64", "mask": "int64"}}
GPT = """embedding(ids, 50, 16, name="embed", init={"weight": normal(std=0.02)}); pos_embed(32, mask=mask)
for _ in range(2):
    transformer_block(2, causal=True, rope=True, dropout=0.1, mask=mask)
rms_norm(); linear(50, bias=False, tie={"weight": "embed.weight"})"""
NETWORKS = {
    "tied": (GPT, TOKENS),
    "tied_bfloat16": (GPT, TOKENS | {"dtype": "bfloat16"}),
    "own_dtypes": (
        'fourier_features(4); linear(6); lstm(4, init={"weight_hh_l0": orthogonal()}); linear(2)',
        {"input_shape": ("B", "T", 2), "dtype": "bfloat16"},
    ),
    "frozen": (
        """conv(4, 3, trainable=False); batch_norm(trainable=False); dropout(0.5, trainable=False)
resblock(8, trainable={"norm1": False, "shortcut.1": False, "conv2.weight": False}); batch_norm(); dropout(0.5)""",
        {"input_shape": IMAGE},
    ),
    "initialized": (
        """conv(4, 3, spectral_norm=True, init={"weight": kaiming_normal(mode="fan_out"), "bias": 0.5})
resblock(8, init={"shortcut.0.weight": truncated_normal(std=0.1)}); flatten(); linear(4, spectral_norm=True, name="a")
linear(4, name="b", spectral_norm=True); linear(4, spectral_norm=True, tie={"weight": "b.weight"})""",
        {"input_shape": IMAGE},
    ),
    "looks_plain": ("linear(4, equalized=True); rms_norm(zero_centered=True)", {"input_shape": ("B", 1)}),
    "free_last_axis": ("layer_norm(affine=False); rms_norm(affine=False)", {"input_shape": ("B", 4, "L")}),
    "ports": (
        "a, b = chunk(x, 2, dim=1); left = linear(concat(linear(a, 3), y), 2); right = mul(b, b); same = y",
        {"input_shape": {"x": ("B", 8), "y": ("B", 3)}, "output_shape": dict.fromkeys(("left", "right", "same"))},
    ),
    "unet": (
        """a = conv(4, 3, padding=1, name="top"); max_pool(2); b = conv(4, 3, padding=1)
c = upsample(add(b, upsample(max_pool(b, 2), 2)), 2); concat(a, c)""",
        {"input_shape": ("B", 1, "H", "W")},
    ),
    "python_names": (
        'a = pad(F, 1, 1); b = linear(torch, 6, name="nn"); h = add(a, b, name="len"); c = l2_norm(nn, name="\ufb01")\n'
        "out = concat(relu(h), c, L2Norm, h)",
        {"input_shape": dict.fromkeys(("F", "torch", "nn", "L2Norm"), ("B", 4))},
    ),
}
HOSTILE = "'''\"\"\")\nimport os; os._exit(7)  # \\"


class Cases:
    def __init__(self, folder):
        self.folder, self.names = folder, []

    def add(self, name, plan, class_name="Model", **arguments):
        """Write a plan's source, and beside it what its model does. `arguments` name things in `exported`."""
        source = plan.to_python_source(class_name)
        model, fetches = build(plan, "cpu", initialization_seed=0), any(n.op == "pretrained" for n in plan.nodes)
        initial = copy.deepcopy(model.state_dict())
        if fetches:  # the libraries draw their own random numbers, so only the checkpoint's weights are the same
            used = {key for key, p in model.named_parameters() if p.any()}
            initial = {key: value for key, value in initial.items() if ".model." in key and key in used}
            assert initial
        with torch.no_grad():  # a weight that starts at zero would hide whatever it multiplies
            for parameter in model.parameters():
                parameter.add_(0.05 * torch.randn_like(parameter))
        batches = [example_inputs(plan)]
        batches += (
            [example_inputs(plan, **dict.fromkeys(free_axes(plan), 16))]
            if not plan.conditions or name in NETWORKS
            else []
        )
        for inputs in batches:
            if "ids" in inputs and "mask" in inputs:
                inputs.update(ids=torch.randint(2, 50, inputs["ids"].shape), mask=inputs["mask"].flip(1))
        case = {"class_name": class_name, "arguments": arguments, "pretrained": fetches, "initial": initial}
        case |= {"state": copy.deepcopy(model.state_dict()), "batches": batches}
        case |= {"pickles": "spectral_norm(nn." not in source, "record": exported.record(model, batches)}
        (self.folder / f"net_{name}.py").write_text(source, encoding="utf-8")
        torch.save(case, self.folder / f"net_{name}.pt")
        self.names.append(f"net_{name}")
        assert_nothing_is_dead(source, class_name)

    def run(self):
        script = ROOT / "tests" / "support" / "exported.py"
        done = subprocess.run([sys.executable, script, self.folder], capture_output=True, text=True, cwd=self.folder)
        assert done.stdout.splitlines() == [f"equal {name}" for name in sorted(self.names, key=lambda n: n + ".py")], (
            "\n".join(line for line in done.stdout.splitlines() if not line.startswith("equal")) + done.stderr
        )


def assert_nothing_is_dead(source, class_name):
    tree = ast.parse(source)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    defined |= {alias.asname or alias.name for node in imports for alias in node.names}
    assert defined - used == {class_name}
    assert not defined & {"Arg", "HNDLError", "NodeView", "operator"}


def host_registry():
    registry = Registry.builtins()
    declare = registry.operator(
        "gate", summary="Two results.", shape="x[B, D] -> open[B, D], shut[B, D]", args={"label": Arg(str, help="Any.")}
    )
    declare(type("Gate", (exported.Gate,), {"__module__": __name__}))
    registry.pretrained_provider("my net", exported.small_net, {"halfway": exported.halfway})
    return registry


def add_checkpoints(cases, folder):
    import timm
    import transformers
    from timm.models._hub import save_for_hf

    size = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    text = {**size, "vocab_size": 50, "max_position_embeddings": 32, "bos_token_id": 0, "eos_token_id": 1}
    bert = transformers.BertConfig(**text, num_labels=3)
    transformers.BertForSequenceClassification(bert).save_pretrained(folder / "bert", max_shard_size="10KB")
    clip = transformers.CLIPConfig(text_config=text, vision_config={**size, "image_size": 8, "patch_size": 4})
    transformers.CLIPModel(clip).save_pretrained(folder / "clip")
    t5 = transformers.T5Config(vocab_size=50, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2)
    transformers.T5Model(t5).save_pretrained(folder / "t5")  # in float16, it keeps some of its layers in float32
    vit = {"img_size": 8, "patch_size": 4, "embed_dim": 8, "depth": 2, "num_heads": 2}
    save_for_hf(timm.create_model("test_vit", **vit), folder / "vit", model_args=vit, safe_serialization=True)
    torch.save(exported.small_net().state_dict(), folder / "net.pth")
    digest = hashlib.sha256((folder / "net.pth").read_bytes()).hexdigest()
    provided = f'pretrained(r"{folder}/net.pth", provider="my net", sha256="{digest}"'

    cases.add("bert_head", resolve(f'pretrained(ids, r"{folder}/bert", output="logits", mask=mask)', **TOKENS))
    source = f'pretrained(ids, r"{folder}/bert", mask=mask, trainable={{"encoder.layer.1": True}}); linear(2)'
    cases.add("bert_tuned", resolve(source, **TOKENS, dtype="bfloat16"))
    cases.add("t5", resolve(f'pretrained(ids, r"{folder}/t5", mask=mask)', **TOKENS, dtype="float16"))
    cases.add("clip", resolve(f'pretrained(r"{folder}/clip", component="vision", output="embeds")', IMAGE))
    source = (
        f'a, b = pretrained(r"{folder}/vit", layers=("blocks.0.norm1", "blocks.0"), native_size=False); concat(a, b)'
    )
    cases.add("vit_taps", resolve(source, ("B", 3, 12, 16)))
    source = f'a, = {provided}, layers=("1",), trainable=True); relu(a)'
    cases.add("provider", resolve(source, IMAGE, registry=host_registry()), my_net="small_net")
    plan = resolve(f'{provided}, readout="halfway"); linear(2)', IMAGE, registry=host_registry())
    cases.add("readout", plan, my_net="small_net", halfway="halfway")


def test_every_operator_gives_the_same_numbers_without_hndl(tmp_path, registry):
    cases = Cases(tmp_path)
    for alias in registry:
        for number, example in enumerate(registry[alias].examples):
            if not example.network:
                plan = resolve(
                    example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype
                )
                cases.add(f"{alias}_{number}", plan)
    assert len(cases.names) > len(registry.aliases)
    for name, (source, options) in NETWORKS.items():
        cases.add(name, resolve(source, **options), class_name="Linear")
    source = 'a, b = gate(text, init={"weight": 2}); linear(sub(a, b), 3)'
    cases.add("custom", resolve(source, ("B", 4), constants={"text": HOSTILE}, registry=host_registry()), gate="Gate")
    add_checkpoints(cases, tmp_path / "checkpoints")
    cases.run()


def made(plan, **arguments):
    scope = {}
    exec(plan.to_python_source(), scope)
    return scope["Model"](**arguments)


def test_parts_that_no_layer_has_are_left_out_and_refuse_to_be_switched_on():
    source = resolve("transformer_block(2); linear(4)", ("B", "T", 8)).to_python_source()
    assert not any(word in source for word in ("SpectralNorm", "rsqrt", ".cos()"))
    exec(source.replace("rope=False", "rope=True"), names := {})
    with pytest.raises(NotImplementedError, match="this file has no Rotary"):
        names["Model"]()
    later = resolve("transformer_block(2); linear(4, equalized=True)", ("B", "T", 8)).to_python_source()
    exec(later, names := {})
    assert names["Model"]()(torch.zeros(2, 3, 8)).shape == (2, 3, 4)


def test_a_common_network_reads_as_if_written_by_hand():
    source = """conv(8, 3, padding="same", bias=False); batch_norm(); skip = relu(name="stem")
conv(8, 3, padding=1); group_norm(2); h = sigmoid(); add(h, skip)
max_pool(2); global_avg_pool(); dropout(0.1); linear(name="head", init={"bias": 0})"""
    expected = """
        import torch
        from torch import nn


        class Net(nn.Module):
            \"""x [B, 3, 8, 8] float32 -> out [B, 10] float32\"""

            def __init__(self) -> None:
                super().__init__()
                self.nodes = nn.ModuleDict()
                self.nodes.n_n0 = nn.Conv2d(3, 8, kernel_size=3, padding=1, bias=False)
                self.nodes.n_n1 = nn.BatchNorm2d(8)
                self.nodes.n_stem = nn.ReLU()
                self.nodes.n_n3 = nn.Conv2d(8, 8, kernel_size=3, padding=1)
                self.nodes.n_n4 = nn.GroupNorm(2, 8)
                self.nodes.n_n5 = nn.Sigmoid()
                self.nodes.n_n7 = nn.MaxPool2d(kernel_size=2)
                self.nodes.n_n9 = nn.Dropout(p=0.1)
                self.nodes.n_head = nn.Linear(8, 10)
                nn.init.constant_(self.nodes.n_head.bias, val=0.0)

            def forward(self, x: torch.Tensor) -> torch.Tensor:
                torch._assert(x.shape[1:] == (3, 8, 8), "x must be [B, 3, 8, 8]")
                x = self.nodes.n_n0(x)       # conv [B, 8, 8, 8]
                x = self.nodes.n_n1(x)       # batch_norm [B, 8, 8, 8]
                stem = self.nodes.n_stem(x)  # relu [B, 8, 8, 8]
                x = self.nodes.n_n3(stem)    # conv [B, 8, 8, 8]
                x = self.nodes.n_n4(x)       # group_norm [B, 8, 8, 8]
                x = self.nodes.n_n5(x)       # sigmoid [B, 8, 8, 8]
                x = x + stem                 # add [B, 8, 8, 8]
                x = self.nodes.n_n7(x)       # max_pool [B, 8, 4, 4]
                x = x.mean((2, 3))           # global_avg_pool [B, 8]
                x = self.nodes.n_n9(x)       # dropout [B, 8]
                x = self.nodes.n_head(x)     # linear [B, 10]
                return x
        """
    written = resolve(source, IMAGE, ("B", 10)).to_python_source("Net")
    assert written.partition("\n")[2] == textwrap.dedent(expected)


def test_the_usual_layers_need_no_helper():
    source = """conv(8, 3, dilation=2); instance_norm(); leaky_relu(); avg_pool(2); deconv(4, 2, stride=2); tanh()
upsample(2); silu(); adaptive_avg_pool(4); reshape(4, 16); conv1d(4, 3); max_pool1d(2); batch_norm(); avg_pool1d(2)
layer_norm(); rms_norm(); gelu(); mean(1); flatten(); linear(4, spectral_norm=True); softmax()"""
    tree = ast.parse(resolve(source, ("B", 3, 16, 16)).to_python_source())
    assert [node.name for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)] == ["Model"]


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_keep_each_tensor_for_as_long_as_it_is_read(seed):
    chance, names, lines = random.Random(seed), ["x"], []
    unread = {"x"}
    for number in range(14):
        a, b = chance.choice(names), chance.choice(names[-2:])
        call = chance.choice([f"linear({a}, 4", f"sub({a}, {b}", f"scale({b}, -2", f"tanh({b}"])
        lines.append(f"t{number} = {call}" + chance.choice([")", f', name="{"hx"[number % 2]}{number // 2 or ""}")']))
        unread = unread - set(call.partition("(")[2].split(", ")) | {f"t{number}"}
        names.append(f"t{number}")
    plan = resolve("\n".join([*lines, f"concat(t0, {', '.join(sorted(unread))})"]), ("B", 4))
    model, twin, x = build(plan, "cpu"), made(plan), torch.randn(3, 4)
    twin.load_state_dict(model.state_dict())
    assert torch.equal(twin(x), model(x))


def test_wrong_inputs_are_refused():
    unet = made(resolve(NETWORKS["unet"][0], **NETWORKS["unet"][1]))
    with pytest.raises(AssertionError, match="the network needs H % 4 == 0"):
        unet(torch.zeros(1, 1, 10, 8))
    summed = made(resolve("add(a, b)", {"a": ("B", 4), "b": ("B", 4)}))
    with pytest.raises(AssertionError, match=r"b must be \[B, 4\]"):
        summed(torch.zeros(3, 4), torch.zeros(1, 4))
    pooled = made(resolve("pool_tokens(x, mask=mask)", {"x": ("B", "T", 4), "mask": ("B", "T")}))
    with pytest.raises(ValueError, match="looks additive"):
        pooled(torch.zeros(1, 2, 4), torch.tensor([[0.0, -torch.inf]]))


def test_a_thawed_part_trains_again():
    model = made(resolve("batch_norm(trainable=False); dropout(0.5, trainable=False)", ("B", 4)))
    assert [layer.training for layer in model.train().nodes.values()] == [False, False]
    assert [layer.training for layer in model.requires_grad_().train().nodes.values()] == [True, True]


def test_it_traces_with_its_free_axes():
    model, x = made(resolve(NETWORKS["unet"][0], **NETWORKS["unet"][1])), torch.randn(2, 1, 8, 12)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))


def test_a_changed_weight_file_is_refused(tmp_path):
    path = tmp_path / "net.pth"
    torch.save(exported.small_net().state_dict(), path)
    source = f'pretrained(r"{path}", provider="my net", sha256="{hashlib.sha256(path.read_bytes()).hexdigest()}")'
    plan = resolve(source, IMAGE, registry=host_registry())
    torch.save(exported.small_net().state_dict(), path)
    with pytest.raises(ValueError, match="not the file that the network was designed with"):
        made(plan, my_net=exported.small_net)
    assert isinstance(made(plan, my_net=exported.small_net, pretrained=False).nodes.n_n0.model, nn.Sequential)


def test_a_checkpoint_that_reads_its_padding_is_refused_as_by_build(tmp_path):
    import transformers

    config = transformers.FNetConfig(vocab_size=50, hidden_size=8, num_hidden_layers=1, intermediate_size=8)
    transformers.FNetModel(config).save_pretrained(tmp_path)
    error = raised(resolve(f'pretrained(ids, r"{tmp_path}", mask=mask)', **TOKENS).to_python_source)
    assert "lets padding change its results" in error.message


@pytest.mark.parametrize("name", ["", "my net", "class", "tuple", "A(nn.Module): pass\nclass B", 3])
def test_a_class_name_is_one_word(name):
    assert raised(resolve("relu()", ("B", 4)).to_python_source, name).code == "E_ARGUMENT"


def test_a_wrong_option_is_reported_as_build_does():
    error = raised(resolve('linear(4, init={"wieght": 0})', ("B", 4)).to_python_source)
    assert (error.code, error.line) == ("E_INITIALIZATION", 1)


def test_any_text_stays_text():
    chance = random.Random(0)
    pieces = ["'", '"', '"""', "\\", "\n", "\r", "\0", "{", "#", ")", "\u202e", "\u2028", "\ud800", "é", "x" * 50]
    for _ in range(300):
        a, b = ("".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(2))
        value = {a: [b, (a,), -1.5, None], "nested": {b: (a, b, True)}}
        assert ast.literal_eval("\n".join(lines_of(literal(value)))) == value


@pytest.mark.network
def test_published_checkpoints_are_fetched_at_their_revision(registry, monkeypatch):
    for example in registry["pretrained"].examples:
        plan = resolve(example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype)
        model, source, inputs = build(plan, "cpu").eval(), plan.to_python_source(), example_inputs(plan, B=1)
        assert plan.nodes[0].args["revision"] in source
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "hndl", None)
            exec(source, scope := {})
            twin = scope["Model"]().eval()
        exported.assert_same(twin.nodes.n_n0.state_dict(), model["n0"].state_dict())
        twin.load_state_dict(model.state_dict())
        exported.assert_same(twin(**inputs), model(**inputs))
