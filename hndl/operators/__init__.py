"""The built-in operators: one file for each alias, imported on first use. Files that start with `_` are shared code.

An operator's file has up to five parts, in this order. `s` is always the node that is being solved, a `NodeView`.

- `_validate(args)` checks the arguments against each other.
- `_relation(s)` states the shape rules that the `shape` pattern cannot.
- `_advice(s)` suggests remedies when a shape does not fit.
- `_reference(module)` computes the same result by other, plainer means, for the tests to compare with.
- The declaration and its `nn.Module`, whose docstring is the operator's page in the manual.

Users' pickles name these classes, their modules and their attributes, so none of the three may be renamed.
"""
