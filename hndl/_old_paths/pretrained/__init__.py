"""Old names of modules in `hndl.pretrained`."""
