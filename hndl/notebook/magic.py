"""Register the magics with IPython."""

from __future__ import annotations

from typing import Any

from ..editor.document import magic_line


def load_ipython_extension(shell: Any) -> None:
    # The package must import without IPython, so that asking for a widget can name the extra.
    from IPython.core.magic import no_var_expand

    from .completer import add_completer
    from .editor_comm import serve

    # The imports below wait for the first use, so that loading the extension does not load PyTorch.
    @no_var_expand
    def hndl(line: str, cell: str | None = None) -> None:
        """Describe a network, see its shapes and, given a NAME, build it.

        %%hndl [NAME] -i SHAPE [-o SHAPE] [--dtype D] [--device D] [--seed N]
               [--registry VAR] [--use VAR ...] [--weights SOURCE] [--keep-weights] [--quiet]

        %hndl lists the operators, and %hndl conv describes one.
        %hndl show net -i SHAPE shows any module, and %hndl import net -i SHAPE writes a config for it.
        """
        if cell is None:
            from .help import show_help

            show_help(line, shell.user_ns)
        else:
            from .cell import run_cell

            run_cell(line, cell, shell.user_ns)

    shell.register_magic_function(hndl, "line_cell")
    add_completer(shell)
    serve(shell)
    if magic_first not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, magic_first)


def magic_first(lines: list[str]) -> list[str]:
    """Let comments stand above `%%hndl`. They move below it, so every later line keeps its number."""
    if not (index := magic_line(lines)):
        return lines
    return [lines[index].rstrip("\r\n") + "\n", *lines[:index], *lines[index + 1 :]]
