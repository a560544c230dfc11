"""Receptive fields: which pixels of the input each unit of a tensor depends on, worked out without values.

- `reach` holds that for one axis of the input, and `windows` says what a convolution, a pool or a resizing reads.
- `steps` are the few things that an operation can do to a tensor's field, and `rules` gives them for PyTorch's kernels.
- `programs` strings steps together for a layer, and `flows` does so for a whole recorded run.

Steps know nothing of channels, so layers that differ only in width share a program, and its results are cached.
"""
