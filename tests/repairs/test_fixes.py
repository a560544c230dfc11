"""Any mix of mistakes that each have a fix can be mended by fixes alone, in any order."""

import random

import pytest

from hndl import analyze, resolve

# In each network, {right|wrong|wrong...} marks a place for a mistake in the text, and {!right|wrong} one in the shapes.
NETWORKS = {
    "classifier": (
        """{conv(16, 3)|cnov(16, 3)|conv(16 3)|Conv2d(16, 3)|nn.Conv2d(1, 16, 3)|conv(16, kernal_size=3)|conv(16, 3}
{relu()|rleu()|nn.ReLU(inplace=True)|relu(inplace=True)|relu())}
{max_pool(2)|max_poll(2)|MaxPool2d(2)|max_pool(2.0)|max_pool(pool_size=2)}
{!flatten()|}
{linear|Dense|linaer}({64|64.0|128/2}, {bias=False|bias=false|bais=False|use_bias=False|bias=0}){;|} {gelu|gleu}()
{!linear()|linear(12)}""",
        ("B", 1, 28, 28),
        ("B", 10),
    ),
    "residual": (
        """width = 8
def block(h):
    skip = {identity|idenitty}(h)
    {conv|convv}({width|widht}, 3{!, padding=1|}); {batch_norm()|batchnorm()|batch_norm(8)}
    {add|addd}({skip|skpi}, {relu|ReLU}())
conv({width|witdh}, 3, {padding|paddin}={"same"|same|"smae"|“same”})
for _ in range(2){:|}
    {block|blokc}()
{!global_avg_pool()|}
{linear|nn.Linear}()""",
        ("B", 3, 12, 12),
        ("B", 5),
    ),
    "branches": (
        """a = conv(8, 3, {policy="same3"|policy="smae3"|polciy="same3"})
b = conv({!8|16}, 3{!, padding=1|})
top = {a + b|a ＋ b}
max_pool(2)
up = {!upsample(2)|identity()}
{concat|Concatenate|conact}({top|tpo}, up)
{!flatten()|}
linear({!|4})""",
        ("B", 3, 8, 8),
        ("B", 3),
    ),
    "tokens": (
        """{linear|lienar}(16, {init|inti}=<"weight": {xavier_uniform|xavier_unifrom}()>)
{transformer_block|transfomer_block}({!4|5}, {causal|casual|is_causal}=True, activation={"relu"|relu|"rleu"})
{attention|atention}({heads|num_heads|haeds}={!2|3})
{pool_tokens|pool_token}({"last"|last|"lats"})
{!linear()|linear(7)}""",
        ("B", 6, 4),
        ("B", 2),
    ),
}


def places_in(template):
    """The template's fixed text, and between each two pieces of it the choices."""
    pieces = template.replace("}", "{").split("{")
    return pieces[::2], [(place.startswith("!"), place.lstrip("!").split("|")) for place in pieces[1::2]]


def written(template, mistakes):
    """The config with `mistakes`, which maps a place's number to a choice's."""
    fixed, places = places_in(template)
    chosen = [choices[mistakes.get(number, 0)] for number, (_, choices) in enumerate(places)]
    text = "".join(before + choice for before, choice in zip(fixed, [*chosen, ""]))
    return text.replace("<", "{").replace(">", "}")


def mended(source, input_shape, output_shape, choose):
    """Take the first fix of any problem that has one, until the config resolves."""
    history = [source]
    for _ in range(30):
        analysis = analyze(source, input_shape, output_shape)
        if analysis.plan:
            return analysis.plan
        fixable = [error for error in analysis.errors if error.fixes]
        assert fixable, "\n\n".join([*history, *map(str, analysis.errors)])
        fix = choose(fixable).fixes[0]
        source = fix.apply(source)
        input_shape, output_shape = fix.input_shape or input_shape, fix.output_shape or output_shape
        history.append(source)
    pytest.fail("\n\n".join(["The fixes go round in circles:", *history[-4:]]))


@pytest.mark.parametrize("name", NETWORKS)
def test_each_mistake_alone_has_a_fix(name):
    template, *shapes = NETWORKS[name]
    right = resolve(written(template, {}), *shapes)
    for number, (in_shapes, choices) in enumerate(places_in(template)[1]):
        for choice in range(1, len(choices)):
            source = written(template, {number: choice})
            assert analyze(source, *shapes).errors, source
            plan = mended(source, *shapes, choose=lambda errors: errors[0])
            assert in_shapes or plan.semantic_digest == right.semantic_digest, source


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("seed", range(12))
def test_a_random_mix_is_mended_in_a_random_order(name, seed):
    template, *shapes = NETWORKS[name]
    generator = random.Random(seed)
    places = places_in(template)[1]
    numbers = generator.sample(range(len(places)), generator.randint(2, 6))
    mistakes = {number: generator.randrange(1, len(places[number][1])) for number in numbers}
    plan = mended(written(template, mistakes), *shapes, choose=generator.choice)
    if not any(places[number][0] for number in numbers):
        assert plan.semantic_digest == resolve(written(template, {}), *shapes).semantic_digest


def test_a_fix_may_uncover_the_next_mistake():
    source, shapes = "conv(16, 3)\nrleu()\nmax_pool(2)\nlinear()", (("B", 1, 28, 28), ("B", 10))
    plan = mended(source, *shapes, choose=lambda errors: errors[0])
    assert plan.source == "conv(16, 3)\nrelu()\nmax_pool(2)\nflatten()\nlinear()"


@pytest.mark.parametrize("line", ["rleu()", "linear(4 bias=False)", "linear(4, bais=False)", "nn.ReLU()", "relu(x"])
def test_every_slip_that_is_reported_in_a_long_config_has_its_fix(line):
    errors = analyze("relu()\n" * 300 + f"{line}\n" * 30, ("B", 4)).errors
    assert len(errors) == 25 and all(error.fixes for error in errors)


def test_many_wrong_shapes_are_mended_a_few_at_a_time():
    source = "".join(f"h{n} = linear(x, 2)\n" for n in range(27)) + f"concat({', '.join(f'h{n}' for n in range(27))})"
    plan = mended(source, ("B", 1, 2, 2), None, choose=lambda errors: errors[-1])
    assert plan.output_shape == ("B", 54)


def test_a_line_of_prose_gets_no_fix():
    (error,) = analyze("relu(this layer is the one that we should try to replace)", ("B", 4)).errors
    assert error.fixes == ()


@pytest.mark.parametrize(
    ("source", "mended_source"),
    [
        ("relu((x), inplace=True)", "relu((x))"),
        ("linear(4, device=0, bias=True)", "linear(4, bias=True)"),
        ("linear(\n    4,\n    device=0,\n)", "linear(\n    4,\n    )"),
    ],
)
def test_dropping_a_keyword_leaves_the_rest_of_the_call(source, mended_source):
    (error,) = analyze(source, ("B", 4)).errors
    assert [fix.apply(source) for fix in error.fixes] == [mended_source]
