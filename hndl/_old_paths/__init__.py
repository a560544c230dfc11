"""Modules under the names that released pickles use, since a pickle finds each class by its module's name.

Each package adds its folder here to its `__path__`, so that a name such as `hndl.torch.readings` still imports.
Nothing in HNDL imports these, and none may be removed.
"""
