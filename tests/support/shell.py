"""Cells in a real IPython shell."""

import contextlib
import sys

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config


class Notebook:
    def __init__(self, shell):
        self.shell, self.variables = shell, shell.user_ns

    def run(self, cell):
        with capture_output() as captured:
            result = self.shell.run_cell(cell)
        self.error = result.error_before_exec or result.error_in_exec
        self.bundles = [output.data for output in captured.outputs]
        self.shown = "\n".join(bundle["text/plain"] for bundle in self.bundles)
        self.printed = captured.stdout + captured.stderr
        return self

    def ok(self, cell):
        assert self.run(cell).error is None, self.shown + self.printed
        return self


@contextlib.contextmanager
def new_notebook(folder):
    main = sys.modules["__main__"]  # the shell puts its own in this place
    config = Config({"HistoryManager": {"enabled": False}})
    try:
        yield Notebook(InteractiveShell.instance(config=config, ipython_dir=str(folder))).ok("%load_ext hndl")
    finally:
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = main
