"""Modules under the names that released pickles use, since a pickle finds each class by its module's name.

`hndl.torch` and `hndl.pretrained` add their folder here to `__path__`, so `hndl.torch.readings` still imports.
Nothing in HNDL imports these, and none may be removed.
"""
