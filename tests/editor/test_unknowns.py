"""With no kernel, what the flags would supply is unknown. That gives no error, and no wrong shape."""

import random
import re

import pytest

from hndl import gallery
from hndl.editor.document import Document, Project
from hndl.editor.requests import EditorRequest, annotate, complete


def annotations(text):
    request = EditorRequest(text, is_file=not text.startswith("%%"), patient=True, project=Project())
    return annotate(request).value


def shapes(text):
    return {hint.line: hint.value for hint in annotations(text).hints if hint.value}


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("%%hndl -i B,4 --use width\nwidth = 64\nlinear(width)\nlinear(2)", {4: "[…, 2]"}),
        ("%%hndl -i B,4 --use n\nfor i in range(n):\n    linear(8)\nrelu()", {}),
        ("%%hndl -i B,4 --use deep\nh = relu()\nif deep:\n    linear(8)\nrelu()", {2: "[B, 4]"}),
        ("%%hndl -i B,4 --use Net\na, b = Net(3)\nadd(a, b)", {}),
        ("%%hndl -i B,4 --use squeeze\nsqueeze()", {}),
        ("%%hndl -i B,4 --use n\ndef f(h, a=2, b=3):\n    linear(a)\nf(n, 5)", {}),
        ("%%hndl -i B,4 --use Net\na, b = Net()\nlinear(x, 3)\ndef f(h):\n    relu()\nf(a)", {3: "[B, 3]"}),
        ("%%hndl -i @batch\nlinear(8)", {2: "[…, 8]"}),
        ("%%hndl -i a=@batch -i b=B,3 -o p -o q\np = relu(a)\nq = relu(b)", {3: "[B, 3]"}),
        ("%%hndl -i B,4 -o @labels\nrelu()\nlinear()", {2: "[B, 4]"}),
        ("%%hndl -i B,4 --registry mine\ndef block(h, act=swirl):\n    act(h)\nblock()", {}),
        ('%%hndl -i B,4 --registry mine\npretrained("a.pth", provider="vgg")', {}),
        ("# hndl: -i B,4 --use width --registry layers.py:mine\nrelu()\nswirl()\nlinear(width)", {2: "[B, 4]"}),
        ("# hndl: -i B,4 --use width\nwidth = 64\nlinear(width)", {3: "[B, 64]"}),
    ],
)
def test_an_unknown_hides_only_what_depends_on_it(text, wanted):
    assert annotations(text).problems == ()
    assert shapes(text) == wanted


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("%%hndl -i B,4 --use width\nlinear(widht)", "E_NAME"),
        ("%%hndl -i B,4 --use width\nlinear(width)\nrleu()", "E_OPERATOR"),
        ("%%hndl -i B,4 --registry mine\nswirl()\nlinear(width)", "E_NAME"),
        ("%%hndl -i B,4 --registry mine\nunused = linear(3)\nrelu(x)", "E_BINDING"),
        ("%%hndl -i B,4 -o B,5 --registry mine\nswirl()\nlinear(3)", "E_CONSTRAINT"),
        ("%%hndl -i @batch\nlinear(8, bais=False)", "E_ARGUMENT"),
        ("%%hndl -i @batch --keep-weights\nrelu()", "E_ARGUMENT"),
        ("# hndl: -i B,4\nlinear(width)", "E_NAME"),
    ],
)
def test_other_mistakes_are_still_found(text, code):
    assert [problem.code for problem in annotations(text).problems] == [code]


def test_an_unknown_is_offered_as_a_completion():
    reply = complete(EditorRequest("%%hndl -i B,4 --use width\nlinear(w", patient=True, project=Project()))
    assert reply.value.items[0].text == "width"


def with_unknowns(text, chance):
    """The config as a cell, once for each way of hiding a part of it from the editor."""
    header, _, body = text.partition("\n")
    magic = header.replace("# hndl:", "%%hndl")
    yield re.sub(r"(-i (\w+=)?)\S+", r"\1@batch", magic, count=1), body
    yield re.sub(r"(-o (\w+=)?)B\S+", r"\1@labels", magic), body
    for name in re.findall(r"^(\w+) = \d", body, re.MULTILINE):
        yield f"{magic} --use {name}", body
    calls = list(re.finditer(r"\b(conv|linear|relu|gelu|layer_norm|batch_norm|add|concat|attention)\(", body))
    for call in chance.sample(calls, min(3, len(calls))):
        yield f"{magic} --registry mine", f"{body[: call.start()]}my_{body[call.start() :]}"


@pytest.mark.parametrize("name", gallery.names())
def test_hiding_a_part_of_a_right_network_gives_no_error_and_no_other_size(name):
    text = gallery.source(name)
    whole = Document(text, {}, is_file=True).analysis
    true = {(node.line, node.span.column): [] for node in whole.nodes}
    for node in whole.nodes:
        true[node.line, node.span.column].append(node)

    for magic, body in with_unknowns(text, random.Random(0)):
        document = Document(f"{magic}\n{body}", {}, project=Project())
        assert document.diagnostics == [], magic
        for node in document.analysis.nodes:
            namesakes = [other for other in true.get((node.line, node.span.column), ()) if other.op == node.op]
            if namesakes and node.status != "failed":
                assert any(agrees(node, other) for other in namesakes), (magic, node)


def agrees(partial, whole):
    """A shape of which only the last size is known shows as […, n], whatever its number of axes."""
    for port, shape in partial.output_shapes.items():
        sizes = zip(reversed(shape or ()), reversed(whole.output_shapes[port]))
        if any(size not in (None, "B", true) for size, true in sizes):
            return False
    return True


def test_after_a_mistake_no_size_is_made_up_from_a_tensor_that_is_broadcast():
    text = "%%hndl -i B,3,8,8\nwrong()\nh = conv(4, 1)\nh * global_avg_pool()[:, :, None, None]\nconv(2, 3)"
    assert [problem.place.line for problem in annotations(text).problems] == [2]
    assert shapes(text) == {3: "[?, 4, ?, ?]", 4: "[?, 4, ?, ?]", 5: "[?, 2, ?, ?]"}
