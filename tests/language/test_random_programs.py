"""Random programs in all the forms of the language, run as a config and as plain PyTorch."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl.torch import network


class Writer:
    """Every tensor that it names is `[B, T, 4]`, and every call names its input, so the text is Python too."""

    def __init__(self, seed):
        self.chance = random.Random(seed)

    def condition(self, numbers):
        number = self.chance.choice(numbers)
        choices = [f"{number} % 2", f"{number} in (0, 2)", f"not {number} > 1", "h.shape[-1] == 4 and len(kept) > 1"]
        return self.chance.choice(choices)

    def expression(self, numbers, depth=2):
        if not depth:
            return self.chance.choice(["h", "h", "x", "kept[-1]", "kept[0]"])
        a = self.expression(numbers, depth - 1)
        b = self.expression(numbers, self.chance.randrange(depth))
        number = self.chance.choice(numbers)
        return self.chance.choice(
            [
                f"({a} {self.chance.choice('+-*')} {b})",
                f"({a} / (2 + sin({b})))",
                f"(-{a} * 0.5 + {number})",
                f"(1 - tanh({a}) ** 2)",
                f"({a} * {b}[:, {self.chance.choice(['0', '-1'])}, None])",
                f"({a} + {b}[..., {number} % 4, None])",
                f"concat({a}[..., ::2], {b}[:, :, 1:3], dim=-1)",
                f"(softmax({a} @ transpose({b}, 1, 2), dim=-1) @ x)",
                f"({a} / x.shape[1])",
                f"({a} if {self.condition(numbers)} else {b})",
                f"linear({a}, x.shape[2])",
                f"sum([act({a}) * i for i, act in enumerate([tanh, sin], 1)])",
                f"concat(*[part for part in reversed(chunk({a}, 2, dim=2))], dim=2)",
                f"unit({a}, {self.chance.choice(['tanh', 'sin', 'inner'])})",
            ]
        )

    def statements(self, numbers, indent="", depth=2):
        for _ in range(self.chance.randint(1, 3)):
            kind = self.chance.choice(["assign", "update", "keep", "share"] + ["if", "for"] * depth)
            if kind == "assign":
                yield f"{indent}h = tanh(h + {self.expression(numbers)})"
            elif kind == "update":
                yield f"{indent}kept += [h]; h = h - tanh({self.expression(numbers)}) * kept.pop()"
            elif kind == "keep":
                yield f"{indent}kept.append(h)"
            elif kind == "share":
                yield f'{indent}h = h + linear({self.expression(numbers, 1)}, 4, share="first")'
            elif kind == "for":
                name = f"i{depth}"
                yield f"{indent}for {name} in {self.chance.choice(['range(2)', '[2, 1]', '(3,) + (0,)'])}:"
                yield from self.statements([*numbers, name], indent + "    ", depth - 1)
            else:
                for header in [f"if {self.condition(numbers)}", f"elif {self.condition(numbers)}", "else"]:
                    yield f"{indent}{header}:"
                    yield from self.statements(numbers, indent + "    ", depth - 1)

    def program(self):
        lines = [
            "def inner(h): return linear(h, 4)",
            "def unit(h, act): return h + act(h)",
            f"n = {self.chance.randrange(4)}",
            'h = linear(x, 4, name="first")',
            "kept = [h]",
            *self.statements(["n"]),
            "out = h",
        ]
        return "\n".join(lines)


def run_in_python(program, x):
    """The result, and the layers in the order in which they were made."""
    layers = []
    named = {}

    def linear(h, width, name=None, share=None):
        if share is None:
            layers.append(nn.Linear(h.shape[-1], width, device=x.device))
            named[name] = layers[-1]
        return named[share or name](h)

    names = {name: getattr(torch, name) for name in ("tanh", "sin", "transpose", "chunk")}
    names |= {"x": x, "linear": linear, "softmax": F.softmax, "concat": lambda *parts, dim: torch.cat(parts, dim)}
    exec(program, names)
    return names["out"], layers


@pytest.mark.parametrize("seed", range(60))
def test_outputs_and_gradients(seed, device):
    program = Writer(seed).program()
    x = torch.randn(2, 3, 4, device=device, requires_grad=True)
    expected, layers = run_in_python(program, x)
    model = network(program, ("B", "T", 4), device=device)

    theirs = [parameter for layer in layers for parameter in layer.parameters()]
    with torch.no_grad():
        for own, other in zip(model.parameters(), theirs, strict=True):
            own.copy_(other)
    result = model(x)
    torch.testing.assert_close(result, expected, msg=program)
    gradients = torch.autograd.grad(result.square().sum(), [x, *model.parameters()])
    expected_gradients = torch.autograd.grad(expected.square().sum(), [x, *theirs])
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-4, atol=1e-4, msg=program)
