"""The operator reference, written from the declarations. `python -m hndl.docs` saves it in docs/operators/."""
