"""The built-in operators: one file for each alias, loaded on first use. Files that start with `_` are shared code."""
