"""Save a model with its plan as one safetensors file, and load it again."""
