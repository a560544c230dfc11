"""A figure never misstates its network. These tests read the picture alone, and compare it with PyTorch's model."""

import itertools
import math
import random
import re
from collections import Counter

import pytest
import torch
import torchvision
import transformers
from support.figures import Figure, overlap, span, texts
from torch import nn

from hndl import gallery, resolve
from hndl.torch import build, trace

X = ("B", 4)
ALL = 99


class RandomConfig:
    """Arithmetic on one number, in blocks and loops, with skips, side inputs and blocks of two results."""

    def __init__(self, seed):
        self._rng = random.Random(seed)
        self._numbers = itertools.count(1)
        self._blocks = []
        self.lines = []
        for _ in range(self._rng.randint(1, 3)):
            self._define()
        body, results = self._body(["x", "y"], self._rng.randint(2, 9), results=2)
        self.lines += [*body, f"first = scale({results[0]}, 1.5)", f"second = scale({results[1]}, 2.5)"]

    def _define(self):
        name = f"block{len(self._blocks)}"
        inputs = ["p", "q"][: self._rng.randint(1, 2)]
        body, results = self._body(inputs, self._rng.randint(1, 4), results=self._rng.choice([1, 1, 2]))
        self.lines += [f"def {name}({', '.join(inputs)}):", *(f"    {line}" for line in body)]
        self.lines.append(f"    return {', '.join(results)}")
        self._blocks.append((name, len(inputs), len(results)))

    def _scaled(self, name, extra=""):
        return f"scale({name}, {0.3 + next(self._numbers) / 100:.2f}{extra})"

    def _body(self, inputs, steps, results):
        rng = self._rng
        names = list(inputs)
        unread = list(inputs)
        lines = []

        def read():
            name = names[-1] if rng.random() < 0.5 else rng.choice(names)
            if name in unread:
                unread.remove(name)
            return name

        for _ in range(steps):
            new = [f"v{next(self._numbers)}"]
            kind = rng.choice(
                ["layer", "merge", "merge", "loop", "loop", "streams", "call" if self._blocks else "layer"]
            )
            if kind == "layer":
                lines.append(f"{new[0]} = {self._scaled(read())}")
            elif kind == "merge":
                lines.append(f"{new[0]} = {self._scaled(read())} {rng.choice('++-')} {read()}")
            elif kind == "call":
                name, takes, gives = rng.choice(self._blocks)
                new += [f"v{next(self._numbers)}"] * (gives - 1)
                lines.append(f"{', '.join(new)} = {name}({', '.join(read() for _ in range(takes))})")
            elif kind == "streams":
                new.append(f"v{next(self._numbers)}")
                both = ", ".join(new)
                one, other = rng.sample(new, 2)
                lines += [f"{both} = {self._scaled(read())}, {self._scaled(read())}", "for _ in range(3):"]
                lines.append(f"    {both} = {self._scaled(one)} + {other}, {self._scaled(other)}")
            else:
                lines += [f"{new[0]} = {self._scaled(read())}", f"for i in range({rng.randint(2, 4)}):"]
                lines.append(f"    {new[0]} = {self._pass(new[0], read)}")
            names += new
            unread += new
        ends = [self._scaled(name) for name in unread]
        return lines + [f"r0 = {' + '.join(ends)}", f"r1 = {self._scaled(read())}"][:results], ["r0", "r1"][:results]

    def _pass(self, carried, read):
        """Some loops repeat, and some only seem to."""
        calls = [(name, takes) for name, takes, gives in self._blocks if gives == 1]
        kind = self._rng.randrange(7 if calls else 5)
        if kind >= 5:
            name, takes = self._rng.choice(calls)
            return f"{name}({', '.join([carried, read()] if takes == 2 else [carried])})"
        if kind == 4:
            return f"{self._scaled(self._scaled(read()))} - {carried}"
        if kind == 3:
            return f"{self._scaled(carried)} + {read()}"
        if kind == 2:
            return f"{carried} + {self._scaled(carried)}"
        return self._scaled(carried, " + (0.5 if i == 0 else 0)" if kind else "")


def worked_out(figure, inputs):
    """What a reader gets who follows the arrows with a calculator."""
    repeats = [frame for frame in figure.frames if frame.count > 1]

    def around(box):
        return [frame for frame in repeats if frame.holds(box)]

    def stream(points, frame):
        """What pairs a wire into a frame with one out of it: the number beside it, or else being in line with it."""
        pairs = itertools.pairwise(points)
        pair = next(pair for pair in pairs if (frame.distance(pair[0]) == 0) != (frame.distance(pair[1]) == 0))
        axis = 0 if pair[0][0] == pair[1][0] else 1
        outside = max(pair, key=frame.distance)
        border = [min(max(outside[index], frame.rect[index]), frame.rect[index + 2]) for index in (0, 1)]
        numbers = [label for label in figure.labels if label.text.isdigit() and frame.holds(label)]
        beside = [label for label in numbers if abs(label.centre[axis] - border[axis]) < 6]
        return next((label.text for label in beside if label.distance(border) < 12), (axis, border[axis]))

    def ways_out(frame):
        arrows = (arrow for box in figure.boxes if not frame.holds(box) for arrow in box.arrows)
        return {stream(points, frame): source for source, points in arrows if frame.holds(source)}

    def result(box, passes, known):
        """`passes` says which pass it is of the frames that are being worked through. The others are at their last."""
        passes = {frame: passes.get(frame, frame.count - 1) for frame in around(box)}
        key = (box, *passes.values())
        if key not in known:
            known[key] = compute(box, [arriving(box, *arrow, passes, known) for arrow in box.arrows])
        return known[key]

    def arriving(box, source, points, passes, known):
        for frame in reversed(around(box)):
            if frame.holds(source):
                break
            if passes[frame] and (last := ways_out(frame).get(stream(points, frame))):
                outer = {other: passes[other] for other in around(box) if other.holds(frame)}
                return result(last, outer | {frame: passes[frame] - 1}, known)
        return result(source, passes, known)

    def compute(box, values):
        if not values:
            return inputs[box.text[0]]
        if box.text == "⊕":
            assert len(values) == 2
            return sum(values)
        if box.text == "a − b":
            first, second = (min(letters(box, points), key=lambda pair: pair[0])[1] for _, points in box.arrows)
            assert {first, second} == {"a", "b"} and box.count == 1
            return values[0] - values[1] if first == "a" else values[1] - values[0]
        (value,) = values
        factor = re.search(r"factor=([\d.]+)", box.text)
        return value * float(factor[1]) ** box.count if factor else value

    def letters(box, points):
        return [(label.distance(points[-1]), label.text) for label in figure.labels if label.text in ("a", "b")]

    return [result(figure.box(name), {}, {}) for name in ("first", "second")]


def random_plan(seed):
    header = "# hndl: -i x=B,1 -i y=B,1 -o first -o second"
    return resolve("\n".join([header, *RandomConfig(seed).lines]))


@pytest.mark.parametrize("seed", [*range(30), 82])
def test_following_the_arrows_gives_what_the_model_computes(seed):
    plan = random_plan(seed)
    figure = Figure(plan.to_svg(direction="LR" if seed % 2 else "TB", depth=ALL))
    assert figure.faults() == []
    outputs = build(plan, "cpu")(x=torch.tensor([[1.0]]), y=torch.tensor([[math.pi]]))
    expected = [outputs[name].item() for name in ("first", "second")]
    assert worked_out(figure, {"x": 1.0, "y": math.pi}) == pytest.approx(expected, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("seed", range(40, 50))
@pytest.mark.parametrize("depth", [None, 0, 1])
def test_nothing_covers_anything_with_blocks_closed(seed, depth):
    assert Figure(random_plan(seed).to_svg(direction="LR" if seed % 2 else "TB", depth=depth)).faults() == []


def drawn_layers(figure):
    """How often each convolution and linear layer runs, by its kernel (if any), its width and its stride."""
    found = Counter()
    for box in figure.boxes:
        if match := re.search(r"(?:(\d+)×\d+ (?:depthwise )?conv|\blinear),? (\d+)(?:,? /(\d+))?", box.text):
            found[int(match[1] or 0), int(match[2]), int(match[3] or 1)] += figure.times(box)
    return found


def layers_of(modules):
    found = Counter()
    for module in modules:
        if isinstance(module, nn.Conv2d):
            found[module.kernel_size[0], module.out_channels, module.stride[0]] += 1
        elif isinstance(module, nn.Linear):
            found[0, module.out_features, 1] += 1
    return found


@pytest.mark.parametrize("name", ["alexnet", "vgg16", "resnet50", "densenet121", "mobilenet_v2"])
def test_a_gallery_network_has_the_layers_of_torchvisions(name):
    with torch.device("meta"):
        theirs = getattr(torchvision.models, name)()
    figure = Figure(resolve(gallery.source(name)).to_svg(depth=ALL))
    assert drawn_layers(figure) == layers_of(theirs.modules())


@pytest.mark.parametrize("name", ["resnet34", "squeezenet1_1", "mobilenet_v3_small", "shufflenet_v2_x0_5"])
def test_a_trace_has_the_layers_of_its_module(name):
    with torch.device("meta"):
        module = getattr(torchvision.models, name)().eval()
    figure = Figure(trace(module, ("B", 3, 64, 64)).to_svg(direction="LR", depth=ALL))
    assert drawn_layers(figure) == layers_of(module.modules())
    assert figure.faults() == []


def counts(network, **options):
    return [text for text in texts(network.to_svg(**options)) if re.fullmatch(r"× [\d,]+", text)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for _ in range(5): linear(8); relu()", ["× 5"]),
        ("linear(4); linear(4); linear(4)", ["× 3"]),
        ("for _ in range(2):\n  for _ in range(3): linear(4)", ["× 6"]),
        ("for _ in range(1200): relu(linear(4))", ["× 1,200"]),
        ("for i in range(4): linear(8 + i)", []),
        ("for i in range(4): linear(4, bias=i > 0)", ["× 3"]),
        ("for i in range(4): linear(4, trainable=i > 1)", ["× 2", "× 2"]),
        ("for i in range(4): linear(4); dropout(0.1 + i / 10)", []),
        ("concat(*[linear(x, 4) for _ in range(3)])", []),
        ("kept = []\nfor _ in range(3): kept.append(linear(4))\nconcat(*kept)", []),
        ("a = x\nb = tanh(x)\nfor _ in range(3): a, b = b, linear(a + b, 4)\na + b", []),
        ("x * 3", []),
    ],
)
def test_only_what_repeats_is_counted(source, expected):
    assert counts(resolve(source, X), depth=ALL) == expected


def test_layers_that_do_not_tell_their_sizes_differ_by_their_weights():
    class Silent(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(4, inner))

        def forward(self, x):
            return x + self.weight.sum(1)

    assert counts(trace(nn.Sequential(Silent(2), Silent(2), Silent(2), Silent(3)), X)) == ["× 3"]


def test_a_repeat_gives_the_range_of_stochastic_depth():
    plan = resolve("h = x\nfor i in range(5): h = h + drop_path(linear(h, 4), (1 + i) / 20)", X)
    assert {"× 5", "drop path 0.05–0.25"} <= set(texts(plan.to_svg()))


def test_a_shape_that_grows_in_a_repeat_is_written_after_it():
    figure = Figure(resolve("h = x\nfor _ in range(3): h = concat(h, linear(h, 7))\nlinear(2)", X).to_svg())
    (frame,) = figure.frames
    assert [(label.text, frame.holds(label)) for label in figure.labels if label.text.isdigit()] == [("25", False)]


def test_a_shape_is_written_if_any_pass_changes_it():
    source = "h = conv(8, 1)\nfor _ in range(3): h = concat(h, conv(h, 8, 1))\nrelu()"
    figure = Figure(resolve(source, ("B", 3, 5, 5)).to_svg())
    assert [label.text for label in figure.labels if figure.frames[0].holds(label)] == ["8×5×5", "× 3"]


@pytest.mark.parametrize("name", ["lenet5", "alexnet", "vgg16"])
def test_the_shapes_are_those_of_a_real_run(name):
    plan = resolve(gallery.source(name))
    model = build(plan, "meta")
    seen = []
    for module in model.modules():
        module.register_forward_hook(lambda module, inputs, output: seen.append("×".join(map(str, output.shape[1:]))))
    model(torch.empty(2, *plan.input_shape[1:], device="meta"))
    labels = sorted(Figure(plan.to_svg()).labels, key=lambda label: label.centre[1])
    assert [label.text for label in labels if re.fullmatch(r"\d+×\d+×\d+", label.text)] == [
        shape for shape in dict.fromkeys(seen) if "×" in shape
    ]


def test_shared_weights_have_one_mark():
    source = """
embedding(x, 10, 4, name="table")
linear(4, name="twice"); tanh(); linear(6); linear(4, bias=False); linear(share="twice")
linear(10, bias=False, tie={"weight": "table.weight"})"""
    figure = Figure(resolve("# hndl: -i B,T:int64" + source).to_svg())
    marks = ["".join(re.findall("[†‡]", box.text)) for box in figure.boxes[1:-1]]
    assert marks == ["†", "‡", "", "", "‡", "†"]


def test_a_repeat_says_whether_its_passes_share_weights():
    layer = nn.Linear(4, 4)
    assert "reuses its weights" in texts(trace(nn.Sequential(layer, layer, layer), X).to_svg())
    assert "reuses its weights" not in texts(resolve("for _ in range(3): linear(4)", X).to_svg())


def test_only_frozen_layers_are_dashed():
    figure = Figure(resolve("linear(5, trainable=False); batch_norm(); relu(); linear(3)", X).to_svg())
    assert [box.text for box in figure.boxes if "stroke-dasharray" in box.paint] == ["linear, 5"]


@pytest.mark.parametrize("direction", ["TB", "LR"])
def test_the_skips_of_a_u_net_go_straight_across_to_their_own_level(direction):
    figure = Figure(resolve(gallery.source("unet")).to_svg(direction=direction, depth=1))
    widths = []
    for concat in (box for box in figure.boxes if box.text == "concat"):
        grown, skip = sorted(concat.arrows, key=lambda arrow: "up-conv" not in arrow[0].text)
        widths.append([re.search(r"conv,? (\d+)", source.text)[1] for source, _ in (grown, skip)])
        line = span(*skip[1][-2:])
        assert not any(overlap(line, box.rect) for box in figure.boxes) and len({*skip[1]}) <= 5
    assert widths == [[width, width] for width in ("512", "256", "128", "64")]


def test_insets_tell_the_two_blocks_of_a_resnet_apart():
    with torch.device("meta"):
        module = torchvision.models.resnet50().eval()
    figure = Figure(trace(module, ("B", 3, 64, 64)).to_svg())
    drawn = [box.text[11] for box in figure.boxes if box.text.startswith("Bottleneck") for _ in range(box.count)]
    blocks = [block for block in module.modules() if isinstance(block, torchvision.models.resnet.Bottleneck)]
    assert drawn == ["A" if block.downsample else "B" for block in blocks]
    for letter, convolutions in (("A", 4), ("B", 3)):
        (title,) = [label for label in figure.labels if label.text == f"Bottleneck {letter}"]
        (frame,) = [frame for frame in figure.frames if frame.holds(title)]
        inside = [box.text for box in figure.boxes if frame.holds(box) and "conv" in box.text]
        assert len(inside) == convolutions and inside[0].startswith("1×1 conv, 64–512")


def test_a_module_of_the_users_opens_to_its_layers():
    def head():
        return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 4))

    plan = resolve("x + mine(); linear(2)", X, constants={"mine": head()})
    assert [box.text for box in Figure(plan.to_svg(depth=0)).boxes[1:-1]] == ["mine", "⊕", "linear, 2"]
    figure = Figure(plan.to_svg(depth=1))
    assert drawn_layers(figure) == layers_of([*head(), nn.Linear(4, 2)])
    assert {source.text for source, _ in figure.box("⊕").arrows} == {"x: 4", "linear, 4"}


def test_a_pretrained_backbone_is_closed_until_a_depth_opens_it(tmp_path):
    sizes = {"hidden_size": 24, "intermediate_size": 40, "vocab_size": 50, "num_hidden_layers": 3}
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(tmp_path / "small-bert")
    source = '# hndl: -i B,T:int64\npretrained(folder); pool_tokens("first"); linear(2)'
    plan = resolve(source, constants={"folder": str(tmp_path / "small-bert")})
    assert "small-bert, pretrained" in texts(plan.to_svg()) and tmp_path.name not in plan.to_svg(depth=ALL)
    assert drawn_layers(Figure(plan.to_svg(depth=ALL)))[0, 40, 1] == 3
