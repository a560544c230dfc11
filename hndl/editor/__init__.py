"""Hints, diagnostics, completion and help for text that has not been run.

An adapter calls the functions of `requests` and translates the types of `replies` for its own editor.
Nothing here knows IPython, or any protocol.
"""
