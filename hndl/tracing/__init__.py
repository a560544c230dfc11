"""Record what a running `nn.Module` does. This package knows plain modules only, not plans or checkpoints.

It is the only place in HNDL that registers forward hooks.

- `recorder`: the calls of submodules, in order, with their paths, nesting, inputs and outputs.
- `functions`: the calls of PyTorch's functions.
- `flow`, `flow_recorder` and `places`: both together, with the tensors between them and the user's source lines.
- `taps`: hooks that stay on a model, to return the outputs of chosen submodules.
- `tree`: the submodules in the order in which they run, with their parameters and MACs.
- `macs`, `strides` and `dependencies`: multiply-accumulates, the strides of feature maps, and the weights that a
  tensor depends on.
- `meta`: copies of a module that have shapes but no values, and the modes to run them in.
- `simulation` and `allocations`: run forwards and backwards on fake tensors, and count the bytes held. `cpu_kernels`
  and `cuda_kernels` add what differs by device, and `storages` keeps notes on memory.
- `tensors`: find the tensors in what a module takes or returns.
- `wrappers`: find the module inside `torch.compile` and the data-parallel wrappers.
"""
