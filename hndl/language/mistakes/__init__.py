"""Recognise common mistakes in a config, and say how to mend them."""
