"""No fix changes what the writer meant, and no guess is wild."""

import inspect
import random
import re

import numpy as np
import pytest
import torch
from support.helpers import raised

from hndl import Registry, analyze, resolve
from hndl.language.flags import parse_flags
from hndl.language.mistakes.other_libraries import keyword_meant, operator_meant
from hndl.operator.checks import OPTIONS
from hndl.spelling import closest

REGISTRY = Registry.builtins()
OPERATORS = [REGISTRY[alias] for alias in REGISTRY]
ARGUMENTS = sorted({name for operator in OPERATORS for name in operator.args})
CHOICES = sorted(
    {str(word) for o in OPERATORS for arg in o.args.values() for word in (*arg.choices, *arg.words)} - {""}
)
FLAGS = ["--input", "--output", "--dtype", "--device", "--seed", "--registry", "--use", "--keep-weights", "--quiet"]
VARIABLES = ["skip", "encoder_out", "hidden1", "max_width", "q_proj", "left_image", "input_mask", "layer3", "down2"]
NAMES = [*REGISTRY, *ARGUMENTS, *OPTIONS, *CHOICES, *FLAGS, *VARIABLES]
TOKENS = ("B", 6, 8)

NAMESPACES = (torch, torch.nn, torch.nn.functional, torch.nn.init, torch.Tensor, torch.special, torch.linalg, torch.fft)
NAMESPACES += (np, np.linalg, np.fft, np.random)
REAL = sorted({name for namespace in NAMESPACES for name in dir(namespace) if not name.startswith("_")})
KERAS = """selu celu relu6 softsign squareplus sparse_plus sparsemax log_sigmoid hard_sigmoid exponential tanh_shrink
    Minimum Maximum Average Masking Lambda Cropping2D ConvLSTM2D SeparableConv2D SpatialDropout2D AlphaDropout
    GaussianNoise Bidirectional EinsumDense RepeatVector UpSampling1D UpSampling3D Conv3DTranspose""".split()  # noqa: SIM905
OPPOSITES = [
    ("max", "min"), ("in", "out"), ("up", "down"), ("encoder", "decoder"), ("first", "last"), ("left", "right"),
    ("pre", "post"), ("bi", "uni"), ("bi", "tri"), ("avg", "max"), ("add", "sub"), ("mul", "div"), ("q", "k"),
    ("q", "v"), ("kv", "qk"), ("height", "width"), ("global", "local"), ("input", "output"), ("keep", "drop"),
    ("sin", "cos"), ("soft", "hard"), ("cross", "self"), ("true", "false"),
]  # fmt: skip


def letters(name):
    return re.sub(r"[\W_]", "", name).lower()


def other_meanings(name):
    """Negations, opposites, and the same name with another number."""
    dashes, word = re.fullmatch(r"(-*)(.*)", name).groups()
    for prefix in ("no", "non", "not", "un", "de", "dis", "in", "anti", "re", "log", "arg", "no_", "non_", "not_"):
        yield dashes + prefix + word
    if word[0] != "a":
        yield f"{dashes}a{word}"
    for joint in re.finditer("[_-]", word):
        yield f"{dashes}{word[: joint.end()]}un{word[joint.end() :]}"
    for pair in OPPOSITES:
        for one, other in (pair, pair[::-1]):
            yield re.sub(f"(?<![a-z]){one}" + ("(?![a-z])" if len(one) < 3 and one != "bi" else ""), other, name)
    for number in "12346":
        yield re.sub(r"\d", number, name, count=1)
        yield name + number
    yield re.sub(r"\d", "", name)


def test_a_name_with_another_meaning_is_no_slip():
    variants = [(other, name) for name in NAMES for other in other_meanings(name) if other != name]
    assert len(variants) > 5000
    assert [(other, name) for other, name in variants if closest(other, [name])] == []


def test_no_call_with_another_meaning_is_corrected():
    variants = {other for alias in REGISTRY for other in other_meanings(alias)}
    # By chance these are one slip from another operator: resqrt comes from sqrt, and is taken for rsqrt.
    variants -= {"aelu", "detanh", "reconv", "reconv1d", "reconv3d", "reelu", "resized", "resqrt", "upsampled"}
    variants -= {"insqueeze", "insum"}
    names = sorted(variants - set(REGISTRY))
    assert [name for name in names if operator_meant(name, REGISTRY).help.startswith("did you mean")] == []


def test_a_real_name_is_no_slip_for_an_operator():
    assert len(REAL) > 1500
    guesses = {name: operator_meant(name, REGISTRY) for name in (*REAL, *KERAS) if name not in REGISTRY}
    assert [name for name, meant in guesses.items() if "did you mean" in meant.help] == []
    for name, meant in guesses.items():
        if meant.alias in REGISTRY:  # then the operator declares it, or it is the same word
            operator = REGISTRY[meant.alias]
            assert letters(name) in map(letters, (operator.alias, *operator.known_as, *operator.hints)), name


def test_a_real_name_is_no_slip_for_a_choice_or_an_argument():
    candidates = [*CHOICES, *ARGUMENTS]
    matches = {name: match for name in (*REAL, *KERAS) if (match := closest(name, candidates))}
    assert {n: m for n, m in matches.items() if letters(n).removesuffix("s") != letters(m).removesuffix("s")} == {}


def test_an_argument_of_pytorchs_layers_is_no_slip_for_another_word():
    layers = [layer for layer in vars(torch.nn).values() if isinstance(layer, type)]
    keywords = {name for layer in layers for name in inspect.signature(layer.__init__).parameters}
    for operator in OPERATORS:
        for word in keywords - operator.args.keys():
            remedy, better = keyword_meant(word, 1, operator, {})
            if remedy.startswith("did you mean"):
                names = (better, *operator.args[better].known_as) if better in operator.args else (better,)
                assert word.removesuffix("s") in [name.removesuffix("s") for name in names], (operator.alias, word)


def slip_in(name, generator):
    """Two letters swapped, one doubled, or one left out, inside a word of four letters or more."""
    word = generator.choice(list(re.finditer("[a-z]{4,}", name)))
    at = generator.randrange(word.start() + 1, word.end() - 1)
    typed = generator.choice([name[at + 1] + name[at], name[at] * 2 + name[at + 1], name[at + 1]])
    return name[:at] + typed + name[at + 2 :]


@pytest.mark.parametrize("names", [list(REGISTRY), ARGUMENTS, CHOICES, FLAGS], ids=lambda names: names[0])
def test_a_slip_is_traced_to_its_name_or_to_none(names):
    generator = random.Random(0)
    slips = [(slip_in(name, generator), name) for name in names * 5 if re.search("[a-z]{4}", name)]
    guesses = [(closest(typed, names), name) for typed, name in slips if typed not in names]
    assert [(guess, name) for guess, name in guesses if guess not in (None, name)] == []
    assert sum(guess is not None for guess, _ in guesses) > 0.95 * len(guesses)


@pytest.mark.parametrize(
    "source",
    [
        "linear(4, no_bias=True)",
        "linear(4, nobias=True)",
        "linear(4, untrainable=True)",
        "attention(2, noncausal=True)",
        "attention(2, acausal=True)",
        "attention(2, q_heads=2)",
        "lstm(4, unidirectional=True)",
        "lstm(4, batch_first=False)",
        "lstm(4, return_sequences=False)",
        "dropout(0.1, training=True)",
        "layer_norm(normalized_shape=(6, 8))",
        "linear(4, units=8)",
        "max_unpool(2)",
        "l1_norm()",
        "tan()",
        "nromal()",
        "F.normalize(x)",
        'feed_forward(8, activation="selu")',
        'feed_forward(8, activation="geglu")',
        "feed_forward(8, activation=selu)",
        'linear(8, activation="celu")',
        'pool_tokens("min")',
        'cast("uint32")',
        'conv1d(4, policy="same5")',
        "h1 = relu(); h2 = tanh(); add(h1, h3)",
        "encoder = relu(); add(encoder, decoder)",
        "feat = relu(); add(feat, feats); feats = tanh()",
        "def f(h, m): linear(64 * m)\nf(0.5); f(0.25)",
        'def f(h, how): feed_forward(8, activation=how)\nf("gelu"); f("rleu")',
    ],
)
def test_words_only(source):
    (error,) = analyze(source, TOKENS).errors
    assert error.fixes == () and error.help and "did you mean" not in error.help


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("log10()", "PyTorch has log10, but no operator here has that name"),
        ("expm1()", "PyTorch has expm1"),
        ("cumprod(1)", "PyTorch has cumprod"),
        ("hypot()", "PyTorch has hypot"),
        ("cbrt()", "NumPy has cbrt"),
        ("max(1)", "amax(dim)"),
        ("squeeze_excite()", "lists the operators"),
        ("pool(2)", "avg_pool1d"),
        ("eelu()", "did you mean elu?"),
        ("telu()", "did you mean gelu or relu?"),
    ],
)
def test_an_unknown_operator_gets_no_wild_guess(source, remedy):
    (error,) = analyze(source, TOKENS).errors
    assert remedy in error.help
    assert bool(error.fixes) == (source == "eelu()")


@pytest.mark.parametrize(
    ("source", "mended"),
    [
        ('linear(4, init={"weight": kaiming_uniform_()})', 'linear(4, init={"weight": kaiming_uniform()})'),
        ("linear(4, activation=relu)", 'linear(4, activation="relu")'),
        ("conv1d(4, 3, padding=smae)", 'conv1d(4, 3, padding="same")'),
        ("pool_tokens(mean)", 'pool_tokens("mean")'),
        ("linear(unit=4)", "linear(out_features=4)"),
    ],
)
def test_a_word_is_read_by_where_it_stands(source, mended):
    (error,) = analyze(source, TOKENS).errors
    assert [fix.apply(source) for fix in error.fixes] == [mended]


@pytest.mark.parametrize("flag", ["--no-quiet", "--unquiet", "--drop-weights", "--no-keep-weights", "--reuse"])
def test_a_negated_flag_gets_the_list(flag):
    assert raised(parse_flags, flag).diagnostics[0].help.startswith("flags: ")


@pytest.mark.parametrize(
    ("source", "mended"),
    [
        ("linear(64 / 2)", "linear(64 // 2)"),
        ("linear(64 * 3 / 4)", "linear(64 * 3 // 4)"),
        ("m = 0.5; linear(64*m//1)", "m = 0.5; linear(32)"),
        ("m = 0.5; linear(64 * m / 2)", "m = 0.5; linear(16)"),
        ("linear(3 / 2 * 4 + 0)", "linear(6)"),
        ("m = 0.3; linear(64 * m)", None),
        ("w = 64 / 2; linear(w)", None),
        ("linear(2 ** -1)", None),
    ],
)
def test_a_float_for_an_integer(source, mended):
    (error,) = analyze(source, TOKENS).errors
    assert [fix.apply(source) for fix in error.fixes] == ([mended] if mended else [])
    written = source[error.span.column - 1 : error.span.end_column - 1]
    assert f"write {written}" not in " ".join(error.remedies)


def test_the_integer_form_of_a_factor_gives_the_same_width():
    (error,) = analyze("m = 0.75; linear(64 * m // 1)", TOKENS).errors
    example = error.help.rpartition("write ")[2]
    assert resolve(f"n = 64; linear({example})", TOKENS).output_shape[-1] == 48
