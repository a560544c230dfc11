"""What the editor offers first, and what it does not offer at all. `|` in a text is the cursor."""

import random

import pytest

from hndl import Registry, analyze
from hndl.notebook.editor_protocol import answer

CELL = """%%hndl -i B,3,16,16
stride = 2
padded = conv(4, 1)
res = relu()
def stage(h, skip, width=8):
    add(h, skip)
"""


def items(text, **request):
    before, _, after = text.partition("|")
    reply = answer({"kind": "complete", "before": before, "after": after, **request}, {})
    return [item for item in reply["items"] if item["text"].startswith(reply["word"])]


def offered(text, **request):
    return [item["text"] for item in items(text, **request)]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("conv(16, 3, pad|", ["padding="]),
        ("conv(padded, 16, 3, stri|", ["stride="]),
        ("conv(16, stri|", ["stride", "stride="]),
        ("conv(pad|", ["padded", "padding=", "pad"]),
        ("conv(16, 3, stride=pad|", []),
        ("conv(2 * stri|", ["stride"]),
        ("conv(8, (3, pad|", []),
        ("h = 2 * rel|", ["relu", "relu6"]),
        ("h = res + pad|", ["padded", "pad"]),
        ("conv(2 * rel|", []),
        ("if str|", ["stride"]),
        ("el|", ["elu", "elif", "else"]),
        ("n = res.|", ["shape", "ndim"]),
        ("n = nn.|", []),
        ("for i, n in enu|", ["enumerate"]),
        ("stage(res, res, sha|", ["share="]),
        ('stage(res, res, name="a"); conv(4, 1, name="b")\nstage(res, res, share=|', ['"a"']),
        ('conv(4, 1, name="b")\nconv(share="|', ["b"]),
        ("from gal|", ["gallery"]),
        ("from gallery.resnet5|", ["resnet50"]),
        ("from gallery.resnet50 import bo|", ["bottleneck"]),
        ("from gallery.resnet50 import bottleneck\nbottleneck(8, wi|", ["width="]),
        ("add(res, pad|", ["padded", "pad"]),
        ("add(res, res, pad|", []),
        ("concat(res, res, pad|", ["padded", "pad"]),
        ("stage(res, wi|", ["width="]),
        ("stage(res, width=2, pad|", []),
        ("pad|", ["pad", "padded"]),
        ("h = pad|", ["padded", "pad"]),
        ("ret|", []),
        ("    ret|", ["return"]),
        ("    concat(h, skip, sk|", ["skip"]),
        ("    linear(skip, wi|", ["width"]),
    ],
)
def test_only_what_can_stand_there_is_offered_and_the_likeliest_first(typed, expected):
    assert offered(CELL + typed) == expected


@pytest.mark.parametrize(("typed", "first"), [("re", "relu"), ("con", "conv"), ("max_", "max_pool"), ("st", "stage")])
def test_a_statement_starts_with_a_block_or_the_plainest_operator(typed, first):
    assert offered(f"{CELL}{typed}|")[0] == first


def test_a_tensor_is_offered_exactly_where_the_language_takes_one():
    chance = random.Random(0)
    head = "%%hndl -i B,4\nh = relu(); g = tanh(); f = gelu()\n"
    for alias in Registry.builtins():
        for earlier in chance.sample([[], ["g"], ["g", "f"], ["2"], ["g", "2"]], 2):
            call = f"{head}{alias}({''.join(f'{text}, ' for text in earlier)}"
            messages = [error.message for error in analyze(call + "h)").errors]
            refused = any("a tensor follows" in text or "by position, but gets" in text for text in messages)
            if "2" not in earlier or refused:  # otherwise the tensor was taken for a wrong value
                assert ("h" in offered(call + "|")) != refused, (call, messages)


def test_an_entry_says_whether_its_call_can_stay_empty():
    found = {item["text"]: item["needs_arguments"] for item in items("%%hndl -i B,4,8,8\n|")}
    for alias in Registry.builtins():
        messages = [error.message for error in analyze(f"{alias}()", input_shape=("B", 4, 8, 8)).errors]
        if found[alias]:
            assert any(message.startswith(f"{alias} needs") for message in messages), (alias, messages)
    assert [found[alias] for alias in ("relu", "linear", "conv", "add", "concat")] == [False, False, True, True, True]


@pytest.mark.parametrize("flags", ["", "m", "m -i B,4", "--use", "--use n", "--seed 1", "--dtype", "-i", "--quiet"])
def test_a_dash_offers_the_flags_wherever_one_can_start(flags):
    assert "--device" in offered(f"%%hndl {flags} -|\nrelu()")


def test_a_flag_is_not_offered_twice_nor_where_it_has_no_effect():
    assert offered("%%hndl --seed 1 -i B,4 --quiet --dtype float32 --device cpu --keep-weights --|") == [
        "--registry",
        "--use",
        "--weights",
    ]
    assert offered("# hndl: -i B,4 -|", file=True) == ["-i", "-o", "--dtype", "--device", "--seed", "--weights"]
