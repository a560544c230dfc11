"""The kernel's answers to the editor. `|` in a text is the cursor."""

import json
import random

import pytest
import torch
from support.shell import new_notebook
from torch import nn

from hndl import Arg, Registry, analyze
from hndl.errors import Edit, Fix, Span
from hndl.notebook.editor_protocol import answer

IMAGE = "%%hndl model -i B,3,16,16\n"
DEFINED = IMAGE + "width = 4\nh = conv(width, 1)\ndef stage(t, channels=3):\n    inner = relu()\n"


def ask(kind, text, patient=False, **variables):
    before, _, after = text.partition("|")
    return json.loads(
        json.dumps(answer({"kind": kind, "before": before, "after": after, "patient": patient}, variables))
    )


def hints(text, **variables):
    found = ask("analyze", text, **variables)["hints"]
    return {hint["line"]: " ".join([hint["value"], *hint["inferred"]]).strip() for hint in found}


def offered(text, **variables):
    return [item["text"] for item in ask("complete", text, **variables)["items"]]


def mended(text, fix):
    return Fix("", tuple(Edit(Span(*edit["place"]), edit["text"]) for edit in fix["edits"])).apply(text)


def test_hints_are_the_shapes_that_pytorch_gives():
    layers = {
        "conv(5, 3, stride=2)": nn.Conv2d(3, 5, 3, stride=2),
        "max_pool(2)": nn.MaxPool2d(2),
        "deconv(4, 3, stride=2)": nn.ConvTranspose2d(5, 4, 3, stride=2),
        "flatten()": nn.Flatten(),
        "linear(7)": nn.LazyLinear(7),
    }
    shown, x = ask("analyze", IMAGE + "\n".join(layers))["hints"], torch.zeros(1, 3, 16, 16)
    for hint, layer in zip(shown, layers.values(), strict=True):
        x = layer(x)
        assert hint["value"] == f"[B, {', '.join(map(str, x.shape[1:]))}]"
    assert shown[-1]["inferred"] == [f"in_features={layers['linear(7)'].in_features}"]


def test_a_tensor_with_only_a_batch_axis_has_a_hint():
    assert hints("%%hndl -i B,1\nsqueeze(1)\nrelu()") == {2: "[B]", 3: "[B]"}


def test_hints_for_loops_blocks_tuples_and_constants():
    text = """# a comment may come first
%%hndl -i B,8 -o B,2
width = 4
hidden = 4 * width
def twice(h, n):
    return linear(n)
for n in (hidden, 6):
    twice(n)
a, b = split(2); concat(
    b, a)
linear()"""
    assert hints(text) == {
        4: "16",
        6: "[B, 16] … [B, 6] in_features=8…16",
        8: "[B, 16] … [B, 6]",
        9: "[B, 2], [B, 4]",
        10: "[B, 6]",
        11: "[B, 2] out_features=2 in_features=6",
    }


def test_a_constant_that_use_replaces_shows_no_value_of_its_own():
    text = "%%hndl -i @batch --use width\nwidth = 2 * 2\nlinear(width)"
    assert hints(text, width=9, batch=torch.zeros(5, 3)) == {1: "x [B, 3]", 3: "[B, 9] in_features=3"}


def test_the_flags_line_shows_conditions_and_a_file_has_one_too():
    assert hints("# hndl: -i B,T,8\npos_embed(16)") == {1: "needs T <= 16", 2: "[B, T, 8]"}


@pytest.mark.parametrize("mistake", ["rleu()", "conv(4,", "conv(4, 99)", 'linear("', "$"])
def test_lines_before_and_beside_a_mistake_keep_their_hints(mistake):
    text = f"{IMAGE}a = max_pool(2)\n{mistake}\nb = avg_pool(a, 2)"
    reply = ask("analyze", text)
    assert {2: "[B, 3, 8, 8]", 4: "[B, 3, 4, 4]"}.items() <= hints(text).items()
    assert reply["problems"][0]["place"][0] == 3


@pytest.mark.parametrize(
    "flags", ["%%hndl m -i B,3,30,30", "%%hndl -i x=[B, 3, 30, 30]:float32 --seed 1 # 30", "# hndl: --input=Bx3x30x30"]
)
def test_every_fix_is_an_edit_that_resolves_even_one_of_the_input(flags):
    text = f"{flags}\ntop = relu()\nmax_pool(4)\nconcat(top, upsample(4))"
    [problem] = ask("analyze", text)["problems"]
    assert {fix["edits"][0]["place"][0] for fix in problem["fixes"]} == {1, 4}
    for fix in problem["fixes"]:
        assert analyze(mended(text, fix)).plan is not None, mended(text, fix)


def test_a_shape_copied_from_a_variable_is_advised_on_but_not_rewritten():
    text = "%%hndl -i @batch\ntop = relu()\nmax_pool(4)\nconcat(top, upsample(4))"
    [problem] = ask("analyze", text, batch=torch.zeros(1, 3, 30, 30))["problems"]
    assert all(fix["edits"][0]["place"][0] == 4 for fix in problem["fixes"])
    assert any("[B, 3, 32, 32]" in line for line in problem["help"])


def test_wrong_flags_are_underlined_where_they_stand():
    [problem] = ask("analyze", "\n%%hndl -i B,4 --use nothing\nrelu()")["problems"]
    assert (problem["code"], problem["place"]) == ("E_NAME", [2, 21, 2, 28])


def test_parameter_paths_wait_for_a_patient_request_which_leaves_the_random_state():
    text = '%%hndl -i B,4\nlinear(2, init={"wieght": 0})'
    hurried, state = ask("analyze", text), torch.get_rng_state()
    assert hurried["pending"] and not hurried["problems"]
    assert [problem["code"] for problem in ask("analyze", text, patient=True)["problems"]] == ["E_INITIALIZATION"]
    assert torch.equal(state, torch.get_rng_state())


def test_a_hurried_request_constructs_no_layer_of_a_custom_operator():
    registry = Registry.builtins()

    @registry.operator("shy", summary="Hide.", shape="x[B, D] -> out[B, 2*D]", args={"how": Arg(int, 1, help="How.")})
    class Shy(nn.Module):
        def __init__(self, how):
            raise AssertionError("constructed")

        def forward(self, x): ...

    cell = "%%hndl -i B,4 --registry mine\n"
    assert hints(cell + "shy()", mine=registry) == {2: "[B, 8]"}
    assert "shy" in offered(cell + "s|", mine=registry) and "how=" in offered(cell + "shy(|", mine=registry)


@pytest.mark.parametrize(
    ("typed", "present", "absent"),
    [
        ("co|", "conv h width stage for", "inner t stride="),
        ("    |", "inner t channels h", ""),
        ("|\nlater = relu()", "h", "later"),
        ("conv(|", "out_channels= stride= policy= name= width h", "for"),
        ("conv(h, 8, |)", "kernel_size=", "out_channels="),
        ("conv(8, stride=2, |", "padding=", "stride= width"),
        ("conv(\n  8,\n  |\n)", "kernel_size=", "out_channels="),
        ("conv(8\nli|", "linear", "stride="),
        ("conv(8, 3, padding=|", '"same" width', "h relu"),
        ("conv(8, 3, bias=|", "True False", "h"),
        ('conv(8, policy="|', "same3 down2", "width"),
        ("upsample(2, mode='b|')", "bilinear nearest", "conv"),
        ('pool_tokens("|', "mean last", ""),
        ("attention(2, mask=|", "h", "width"),
        ("relu(|", "name=", "policy="),
        ("stage(|", "channels= trainable=", "init="),
        ('linear(init={"weight": |', "xavier_uniform", "relu"),
        ("# co|", "", "conv"),
        ("def co|", "", "conv"),
        ("for i in |", "range", ""),
    ],
)
def test_completion_in_the_body(typed, present, absent):
    found = set(offered(DEFINED + typed))
    assert set(present.split()) <= found and not set(absent.split()) & found


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("--dtype |", "bfloat16"), ("-i @|", "batch"), ("--use |", "n"), ("--registry |", "mine"), ("-i B,2:i|", "int64"),
     ("-i B,2 --k|", "--keep-weights")],
)  # fmt: skip
def test_completion_of_flags(typed, expected):
    found = offered(f"%%hndl m {typed}\nrelu()", n=3, batch=torch.zeros(2, 2), mine=Registry())
    assert expected in found and len(set(found) & {"n", "batch", "mine"}) <= 1


def test_variables_are_offered_with_their_shapes():
    details = {item["text"]: item["detail"] for item in ask("complete", DEFINED + "add(|")["items"]}
    assert (details["h"], details["width"], details["x"]) == ("[B, 4, 16, 16]", "4", "[B, 3, 16, 16]")


@pytest.mark.parametrize(
    ("typed", "active"),
    [("conv(|", "out_channels=?"), ("conv(h, 8, |", "kernel_size"), ("conv(width, (3, |", "kernel_size"),
     ("conv(relu(), 8, stride=|", "stride=1"), ("reshape(1, 2, |", "*shape"), ("concat(h, |", "x1"),
     ("stage(channels=|", "channels=3"), ("add(h, linear(|", "out_features=?")],
)  # fmt: skip
def test_signature_marks_the_argument_being_typed(typed, active):
    card = ask("signature", DEFINED + typed)["card"]
    assert card["active"] >= 0 and card["parameters"][card["active"]] == active


def test_hover_explains_an_operator_a_keyword_a_variable_and_a_flag():
    card = ask("hover", DEFINED + "conv|(8, 3)")["card"]
    assert Registry.builtins()["conv"].summary in card["paragraphs"]
    assert dict(card["rows"])["out"] == "[B, 8, 14, 14]" and dict(card["rows"])["inferred"] == "in_channels=4"
    assert "Step of the kernel" in ask("hover", DEFINED + "conv(8, 3, stride|=1)")["card"]["paragraphs"][0]
    assert ask("hover", DEFINED + "h = max_pool(h|, 2)")["card"]["title"] == "h [B, 4, 16, 16]"
    assert ask("hover", DEFINED + "h| = max_pool(h, 2)")["card"]["title"] == "h [B, 4, 8, 8]"
    assert ask("hover", "%%hndl --seed| 1")["card"]["title"] == "--seed N"


def test_no_prefix_or_damage_of_a_cell_breaks_any_request():
    whole = (
        DEFINED + 'for c in (2, 3):\n    a, b = chunk(stage(c), 2)  # é😀\nconv(a, 2, policy="same3", name="last")\n'
    )
    chance = random.Random(0)
    for end in range(len(whole)):
        cut = chance.randrange(end + 1)
        damaged = whole[:cut] + chance.choice("()[]\"'#\n\t,=: \\") + whole[cut:end]
        for text in (whole[:end], damaged):
            before = text[: chance.choice([len(text), cut])]
            request = {"before": before, "after": text[len(before) :]}
            reply = answer({"kind": "analyze", **request}, {})
            lines = text.split("\n")
            assert all(1 <= hint["line"] <= len(lines) for hint in reply["hints"])
            for line, column, end_line, end_column in (problem["place"] for problem in reply["problems"]):
                assert (line, column) <= (end_line, end_column) and end_column <= len(lines[end_line - 1]) + 1
            assert before.endswith(answer({"kind": "complete", **request}, {})["word"])
            assert all("card" in answer({"kind": kind, **request}, {}) for kind in ("signature", "hover"))


def test_ipython_completes_a_cell_without_the_extension(tmp_path):
    from IPython.core.completer import provisionalcompleter

    def completed(text):
        with provisionalcompleter():
            return [text[: item.start] + item.text for item in notebook.shell.Completer.completions(text, len(text))]

    with new_notebook(tmp_path) as notebook:
        notebook.ok("%reload_ext hndl\nmax_python = 1")
        assert completed(IMAGE + "max_p") == [IMAGE + "max_pool", IMAGE + "max_pool1d", IMAGE + "max_pool3d"]
        assert completed(IMAGE + 'conv(8, policy="d') == [IMAGE + 'conv(8, policy="down2']
        assert completed(IMAGE + "prin") == [IMAGE + "prin"]
        assert completed("max_p") == ["max_python"]


def test_a_hint_after_a_mistake_claims_no_rank():
    assert hints("%%hndl -i B,5,8\nrleu()\nlinear(10)") == {3: "[…, 10]"}
    rows = dict(ask("hover", "%%hndl -i B,5,8\nrleu()\nlinear|(10)")["card"]["rows"])
    assert (rows["x"], rows["out"]) == ("?", "[…, 10]")


@pytest.mark.parametrize("header", ["# hndl: -i B,4", "%%hndl -i B,4 --use width"])
@pytest.mark.parametrize("call", ["my_block()", "zzz()", f'pretrained("a.pth", provider="p", sha256="{"a" * 64}")'])
def test_a_file_says_that_it_has_no_registry(header, call):
    def asked(kind):
        return answer({"kind": kind, "before": f"{header}\nlinear(8)\n{call}", "patient": True, "file": True}, {})

    reply = asked("analyze")
    (problem,) = reply["problems"]
    assert reply["hints"][-1]["value"] == "[B, 8]" and problem["place"][0] == 3
    assert problem["notes"] == ["in a file the editor knows only built-in operators, and no providers"]
    assert problem["notes"][-1] in asked("preview")["bundle"]["text/plain"]
    remedy = "if it is yours, add --registry MODULE:NAME to the header, and to hndl check"
    assert problem["help"] == [remedy]
    header += " --registry layers.py:mine"
    assert asked("analyze")["problems"] == []


def test_only_an_unknown_name_in_a_file_has_that_note():
    texts = {"%%hndl -i B,4\nzzz()": False, "# hndl: -i B,4\nw = 1\nw()": True, "# hndl: -i B,4\nconv(1, 1)": True}
    for text, file in texts.items():
        problems = answer({"kind": "analyze", "before": text, "file": file}, {})["problems"]
        assert problems and "built-in" not in str(problems)


@pytest.mark.parametrize(
    ("body", "title"),
    [
        ("w = 3\nlinear(w|)", "w = 5"),
        ("w| = 3\nlinear(w)", "w = 5"),
        ("w = 3\nw = 2 * w\nlinear(w|)", "w = 10"),
        ("linear(w)\ndef f(t, w):\n    linear(t, w|)\nf(7)", None),
        ("linear(w)\nfor w in (1, 2):\n    linear(w|)", None),
        ("h = linear(w)\nh = linear(3); h = linear(h|, 9)", "h [B, 3]"),
        ("h| = linear(w); h = linear(9)", "h [B, 5]"),
        ("h = linear(w)\nfor i in (2, 3):\n    h = linear(h|, i)", "h [B, 5] in the first pass"),
        ("h = linear(w)\nfor i in (2, 3):\n    add(linear(5), h|)", "h [B, 5]"),
    ],
)
def test_a_hover_shows_the_value_that_the_name_has_there(body, title):
    card = ask("hover", f"%%hndl -i B,4 --use w\n{body}", w=5)["card"]
    assert (card and card["title"]) == title


def test_hints_for_the_new_forms():
    cell = """%%hndl -i B,T,8
from gallery.mobilenet_v2 import *
_, T, D = x.shape
skips = []
for n in (4, D):
    if n != D:
        skips.append(linear(n))
concat(x[:, -1], skips.pop()[:, 0]) * 2
"""
    hints = answer({"kind": "analyze", "before": cell}, {})["hints"]
    assert {hint["line"]: hint["value"] for hint in hints} == {
        3: "(B, T, 8)",
        6: "True … False",
        7: "[B, T, 4]",
        8: "[B, 12]",
    }
