"""Sources, names, errors and the report."""

from collections import OrderedDict

import pytest
import torch
from support.weights import assert_same, both_ways, refusal, scrambled
from torch import nn

from hndl import HNDLError
from hndl.torch import load_weights, network, save

MLP = "linear(4); relu(); linear(4); relu(); linear(2)"
X = torch.arange(8.0).view(2, 4) / 8


def mlp():
    return scrambled(nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)))


def chain(*names, width=4):
    return scrambled(nn.Sequential(OrderedDict((name, nn.Linear(width, width)) for name in names)))


def sources_of(report):
    return {name[:-7]: origin.source[:-7] for name, origin in report.loaded.items() if name.endswith(".weight")}


def test_wrappers_on_both_sides():
    theirs = mlp()
    compiled = torch.compile(theirs, backend="eager")
    partly = nn.Sequential(torch.compile(theirs[:3], backend="eager"), *theirs[3:])
    for source in (nn.DataParallel(compiled), nn.DataParallel(compiled).state_dict(), partly):
        model = network(MLP, ("B", 4))
        assert load_weights(nn.DataParallel(model), source).notes == ()
        assert_same(model(X), theirs(X))


def test_the_source_and_the_process_are_left_alone():
    theirs = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    calls = []
    theirs[0].register_forward_hook(lambda *_: calls.append(1))
    theirs[0].register_forward_pre_hook(lambda *_: calls.append(1))
    model = network("linear(4); batch_norm(); dropout()", ("B", 4))
    parameters = list(model.parameters())
    random_state = torch.get_rng_state()
    with torch.inference_mode():
        report = load_weights(model, theirs)
    assert report.loaded["n0.weight"].rule == "order of use"
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (calls, theirs[1].num_batches_tracked, theirs[2].training, model.training) == ([], 0, True, True)
    assert all(before is after and after.requires_grad for before, after in zip(parameters, model.parameters()))
    assert model[0].weight.data_ptr() != theirs[0].weight.data_ptr()


class Backwards(nn.Module):
    """Its numbers and its order of definition are both against its order of use, and it needs values to run."""

    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(4, 4)
        self.fc2 = nn.Linear(4, 4)
        self.spare = nn.Linear(4, 4)

    def forward(self, x):
        assert x.isfinite().all()
        return self.fc1(self.fc2(x))


def test_order_of_use_comes_from_running_the_module():
    report = load_weights(network("linear(4); linear(4)", ("B", 4)), Backwards())
    assert sources_of(report) == {"n0": "fc2", "n1": "fc1"}
    assert report.unused == ("spare.weight", "spare.bias")


def test_a_module_that_cannot_run_is_read_as_a_state_dict():
    report = load_weights(network("linear(2)", ("B", 4)), nn.ModuleList([nn.Linear(4, 2)]))
    assert "ModuleList could not be run (NotImplementedError" in report.notes[0]


@both_ways
def test_names_come_before_order(form):
    model = network('linear(4, name="b"); linear(4, name="a"); linear(4)', ("B", 4))
    wrapped = nn.Sequential(OrderedDict(model=chain("a", "b", "c")))
    report = load_weights(model, form(wrapped))
    assert sources_of(report) == {"b": "model.b", "a": "model.a", "n2": "model.c"}
    assert report.loaded["a.bias"].rule == "name"
    assert any("uses that layer earlier" in note for note in report.notes) == isinstance(form(wrapped), nn.Module)


@both_ways
def test_a_loop_counts_from_0(form):
    model = network('for _ in range(3):\n    linear(4, name="fc")', ("B", 4))
    report = load_weights(model, form(chain("fc1", "fc2", "fc3")))
    assert sources_of(report) == {"fc0": "fc1", "fc1": "fc2", "fc2": "fc3"}


@both_ways
def test_automatic_ids_are_not_names(form):
    theirs = network("linear(4); linear(4); linear(4)", ("B", 4))
    model = network("identity(); linear(4); linear(4); linear(4)", ("B", 4))
    assert sources_of(load_weights(model, form(theirs))) == {"n1": "n0", "n2": "n1", "n3": "n2"}


def test_numbers_are_not_sorted_as_text():
    theirs = chain(*map(str, range(12)))
    model = network("linear(4)\n" * 12, ("B", 4))
    load_weights(model, dict(sorted(theirs.state_dict().items())))
    assert_same(model(X), theirs(X))


def test_a_series_may_count_down():
    sizes = {"dec4": (4, 6), "dec3": (6, 6), "dec2": (6, 6), "dec1": (6, 2)}
    theirs = nn.Sequential(OrderedDict((name, nn.Linear(*size)) for name, size in sizes.items()))
    model = network("linear(6); linear(6); linear(6); linear(2)", ("B", 4))
    load_weights(model, theirs.state_dict())
    assert_same(model(X), theirs(X))


def test_lists_of_layers_may_take_turns():
    lists = {"mixers": [nn.Linear(4, 4) for _ in range(3)], "norms": [nn.LayerNorm(4) for _ in range(3)]}
    theirs = scrambled(nn.ModuleDict({name: nn.ModuleList(layers) for name, layers in lists.items()}))
    model = network("linear(4); layer_norm()\n" * 3, ("B", 4))
    load_weights(model, theirs.state_dict())
    assert_same(model(X), nn.Sequential(*(layer for pair in zip(*lists.values()) for layer in pair))(X))

    theirs["norms2"] = scrambled(nn.ModuleList(nn.LayerNorm(4) for _ in range(3)))
    theirs["norms1"] = theirs.pop("norms")
    model = network("layer_norm(); linear(4); layer_norm()\n" * 3, ("B", 4))
    assert "norms2.0 and norms1.1" in refusal(model, theirs.state_dict())


def test_the_stored_order_decides_nothing():
    model = network("linear(4); linear(4)", ("B", 4))
    state = chain("stem", "body").state_dict()
    error = refusal(model, state)
    assert "n0: stem and body fit equally" in error
    assert 'names={"n0": "stem", "n1": "body"}' in error
    assert load_weights(model, state, strict=False).loaded == {}
    for names in ({"n1": "stem"}, {"nodes.n_n1.weight": "stem.weight"}):
        assert sources_of(load_weights(model, state, names=names)) == {"n0": "body", "n1": "stem"}


def test_a_model_can_swap_its_own_layers():
    model = network("linear(4); linear(4)", ("B", 4))
    first, second = (layer.weight.clone() for layer in model)
    load_weights(model, model, names={"n0": "n1", "n1": "n0"})
    assert torch.equal(model[0].weight, second) and torch.equal(model[1].weight, first)


@both_ways
def test_what_strict_allows_to_be_left_over(form):
    model = network("linear(6)", ("B", 4))
    parts = OrderedDict(body=nn.Linear(4, 6), classifier=nn.Linear(6, 3))
    assert load_weights(model, form(nn.Sequential(parts))).unused
    assert "no place for layer 1" in refusal(model, form(nn.Sequential(*parts.values())))
    with_norm = nn.Sequential(OrderedDict(body=nn.Linear(4, 6), norm=nn.LayerNorm(6)))
    assert "no place for norm" in refusal(model, form(with_norm))


@both_ways
def test_layers_of_another_size_keep_the_others_in_place(form):
    theirs = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2))
    model = network("linear(16); linear(8); linear(8); linear(2)", ("B", 4))
    assert sources_of(load_weights(model, form(theirs), strict=False)) == {"n2": "2", "n3": "3"}


def test_a_training_loops_file(tmp_path):
    plain, average = mlp(), mlp()
    optimizer = torch.optim.Adam(plain.parameters())
    plain(X).sum().backward()
    optimizer.step()
    contents = {"loss": torch.tensor(0.1), "model": plain.state_dict(), "optimizer": optimizer.state_dict()}
    path = tmp_path / "last.ckpt"
    model = network(MLP, ("B", 4))
    torch.save(contents, path)
    load_weights(model, path)
    assert_same(model(X), plain(X))

    torch.save(contents | {"ema": nn.ModuleDict({"net": average, "other": mlp()}).state_dict()}, path)
    assert 'key="model" or key="ema"' in refusal(model, path)
    assert "fit equally" in refusal(model, path, key="ema")
    assert 'no state dict under "emma"' in refusal(model, path, key="emma")
    load_weights(model, str(path), key="ema.net")
    assert_same(model(X), average(X))


def test_a_saved_model(tmp_path):
    config = "add(linear(x, 4), relu(linear(x, 4)))"
    theirs = network(config, ("B", 4))
    save(theirs, tmp_path / "model.safetensors")
    model = network(config, ("B", 4))
    load_weights(model, tmp_path / "model.safetensors")
    assert_same(model(X), theirs(X))


def test_a_pickled_module_is_not_run(tmp_path):
    torch.save(mlp(), tmp_path / "whole.pt")
    assert "could run code" in refusal(network(MLP, ("B", 4)), tmp_path / "whole.pt", "E_PRETRAINED")


@pytest.mark.parametrize(
    ("source", "options", "code", "words"),
    [
        (None, {}, "E_ARGUMENT", "from a NoneType"),
        ("", {}, "E_ARGUMENT", "is empty"),
        ("absent.pt", {}, "E_PRETRAINED", "there is no file"),
        ("timm/resnet18.a1_in1k", {}, "E_PRETRAINED", '"hf://timm/resnet18.a1_in1k"'),
        ({"epoch": 3}, {}, "E_WEIGHTS", "holds no tensors"),
        (nn.Linear(4, 4, device="meta"), {}, "E_WEIGHTS", "meta device"),
        (nn.LazyLinear(4), {}, "E_WEIGHTS", "no shape yet"),
        (nn.ReLU(), {}, "E_WEIGHTS", "nothing for 6 tensors"),
        (mlp(), {"key": "model"}, "E_ARGUMENT", "not in a module"),
        (mlp(), {"key": 1}, "E_ARGUMENT", "must be a string"),
        (mlp(), {"names": ["n0"]}, "E_ARGUMENT", "must map names to names"),
        (mlp(), {"names": {"0": "n0"}}, "E_NAME", "the model has no such layer"),
        (mlp(), {"names": {"n0": "7"}}, "E_NAME", "the source has no such layer"),
        (mlp(), {"names": {"n0": "*"}}, "E_ARGUMENT", "has a *"),
        (mlp(), {"names": {"n0": "4"}}, "E_WEIGHTS", "it is [4, 4], but layer 4 is [2, 4]"),
    ],
)
def test_bad_input(source, options, code, words):
    assert words in refusal(network(MLP, ("B", 4)), source, code, **options)


@pytest.mark.parametrize(("model", "words"), [(mlp(), "takes an HNDL model"), ("meta", "materialize")])
def test_a_model_that_cannot_be_filled(model, words):
    with pytest.raises(HNDLError, match=words):
        load_weights(network(MLP, ("B", 4), device="meta") if model == "meta" else model, mlp())


def test_across_devices(device):
    theirs = scrambled(nn.TransformerEncoderLayer(8, 2, 32, batch_first=True))
    model = network('transformer_block(2, post_norm=True, activation="relu")', ("B", 3, 8), device=device).eval()
    load_weights(model, theirs)
    x = torch.randn(2, 3, 8)
    assert_same(model(x.to(device)).cpu(), theirs(x))


def test_the_report_keeps_names_as_text():
    state = {"<b>\x1b[2J.weight": torch.ones(2, 4), "<b>\x1b[2J.bias": torch.ones(2)}
    report = load_weights(network("linear(2)", ("B", 4)), state)
    assert "&lt;b&gt;" in report._repr_html_()
    assert "\x1b" not in repr(report) + report._repr_html_()


def test_a_long_report_is_cut_only_as_text():
    report = load_weights(network("linear(2)\n" * 30, ("B", 2)), chain(*map(str, range(30)), width=2))
    assert "… 7 more" in repr(report)
    assert report._repr_html_().count("order of use") == 30
