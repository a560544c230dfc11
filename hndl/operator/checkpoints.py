"""What HNDL needs to know about an operator whose weights come from a checkpoint outside the config."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


class CheckpointSupport:
    """Subclass this, and declare `capabilities=Capabilities(checkpoint=YourSupport())` on the operator.

    Every member has a default, so override only what applies. A `registry` is the network's `hndl.Registry`.
    """

    pinned_args: tuple[str, ...] = ()
    """Inferred arguments that identify the checkpoint's version. A plan that is solved again keeps their values."""

    def completions(
        self, argument: str, given: Mapping[str, object], registry: Any
    ) -> Sequence[tuple[str, str]] | None:
        """The values that the editor offers for `argument`, each with a short detail.

        `given` holds the call's other arguments. `None` leaves the choices to the argument's own declaration.
        """
        return None
