"""`%hndl show`: trace a module, and display it as a cell's network is displayed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from IPython.display import display

from ..errors import HNDLError
from ..render import to_bundle
from ..torch.traces import description_of, trace
from ..torch.traces.trace import retracer
from .cell import CellError
from .module_line import read_module_line


def show_module(line: str, namespace: Mapping[str, object]) -> None:
    """Show the module that a magic's line names.

    Args:
        line: All that follows `%hndl`, such as `show net -i B,3,224,224`.
        namespace: The notebook's variables.

    Raises:
        CellError: If the line is wrong, or the module fails. What ran until then is shown first.
    """
    name, module, inputs, keywords = read_module_line("show", line, namespace)
    try:
        traced = trace(module, *inputs, **keywords)
    except HNDLError as error:
        raise CellError.saying(str(error), error.diagnostics) from None
    display(to_bundle(replace(description_of(traced), name=name), find=retracer(traced)), raw=True)
    errors = [diagnostic for diagnostic in traced.diagnostics if diagnostic.severity == "error"]
    if errors:
        where = f" in {errors[0].node}" if errors[0].node else ""
        raise CellError.saying(f"{errors[0].code}{where}, shown above. {name} is unchanged.", errors)
