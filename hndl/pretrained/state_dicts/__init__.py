"""The one reader of state-dict files: open a file, say what it is if that fails, and find the tensors that fit."""
