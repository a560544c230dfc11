"""Hints, diagnostics, completion and help for text that has not been run. It knows no IPython."""
