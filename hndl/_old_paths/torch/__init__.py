"""Old names of modules in `hndl.torch`."""
