"""What an operator promises about itself, so that HNDL can cache, check less, warn and export."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .checkpoints import CheckpointSupport


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """Promises that an operator makes with `@operator(..., capabilities=Capabilities(...))`. None is made by default.

    >>> Capabilities(pure=True, mask_ports=("mask",)).exact_outputs
    False
    """

    pure: bool = False
    """Its relation and its module depend on nothing but the node's arguments, shapes and dtypes.

    HNDL then solves, constructs on the meta device and measures equal nodes once, and reuses the result.
    """

    free_sizes: bool = False
    """Its relation computes with free sizes such as `H`, so HNDL need not try it at sample sizes instead."""

    exact_outputs: bool = False
    """`forward` returns the declared shapes and dtypes, several as a tuple in port order, so they are not checked."""

    standard_names: bool = False
    """Its axes and arguments are named as the built-in operators' are, so a doubtful use of it gets a warning.

    `T` is tokens, `D` features, `C` channels and `W` an image's width. `bidirectional=True` reads the tokens both ways,
    and `mode="first"` or `"last"` takes one end of them.
    """

    portable: bool = False
    """`to_python_source` copies its class into the exported file, in place of asking the caller for it.

    The class must be defined at the top level of a `.py` file.
    """

    mask_ports: tuple[str, ...] = ()
    """The input ports that take a padding mask, in which nonzero marks a real token."""

    keeps_statistics: bool = False
    """It has running statistics beside its parameters, so tying only the parameters gets a warning."""

    symbol: str = ""
    """The sign that it stands for, such as `+`. The diagram draws it as a joint with that sign, and not as a layer."""

    checkpoint: CheckpointSupport | None = None
    """Its weights come from a checkpoint. This tells the editor, `save`, `preprocess` and the exporter about it."""


STANDARD = Capabilities(pure=True, free_sizes=True, exact_outputs=True, standard_names=True, portable=True)
"""What the built-in operators promise."""

STANDARD_WITH_MASK = replace(STANDARD, mask_ports=("mask",))
