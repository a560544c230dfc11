"""Configs that ask for too much, by the limit that stops them. benchmarks/limits.py times these."""

MULTIPLYING = "def b0(h): relu()\n" + "".join(f"def b{n + 1}(h): " + f"b{n}(); " * 10 + "\n" for n in range(7)) + "b7()"
NESTED_LOOPS = "".join(" " * n + "for _ in range(1000):\n" for n in range(4))

RUNAWAYS = {
    "long source": ("relu()\n" * 200_000, "max_source_bytes"),
    "many calls": ("".join(f"linear({n})\n" for n in range(60_000)), "max_nodes"),
    "deep brackets": ("linear(" + "(" * 100_000, "max_bracket_depth"),
    "deep loops": ("".join(" " * n + "for _ in range(1):\n" for n in range(9)) + " " * 9 + "relu()", "max_block_depth"),
    "deep blocks": (
        "def b0(h): relu()\n" + "".join(f"def b{n + 1}(h): b{n}()\n" for n in range(8)) + "b8()",
        "max_block_depth",
    ),
    "huge loop": ("for _ in range(10**18):\n    relu()", "max_nodes"),
    "nested loops": (NESTED_LOOPS + "    relu()", "max_nodes"),
    "loops that add nothing": (NESTED_LOOPS + "    a = 1", "max_nodes"),
    "blocks that multiply": (MULTIPLYING, "max_nodes"),
    "tower of powers": ("linear(9**9**9)", "too large"),
    "repeated squaring": ("n = 2\nfor _ in range(999):\n    n = n * n", "too large"),
    "doubling tuple": ("t = (1, 1)\nfor _ in range(999):\n    t = (t, t)", "tuple"),
    "long expression": ("linear(" + "1+" * 5_000 + "1)", "too"),
    "huge width": ("linear(2**31)", "max_dimension"),
    "huge flatten": ("linear(2**20); reshape(1, 1024, 1024); upsample(64); flatten()", "max_dimension"),
    "huge weights": ("linear(200_000); linear(200_000)", "max_state_bytes"),
    "uncountable weights": ("linear(2**31 - 1); linear(2**31 - 1)", "max_state_bytes"),
}
