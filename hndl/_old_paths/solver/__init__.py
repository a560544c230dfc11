"""Old names of modules in `hndl.solver`."""
