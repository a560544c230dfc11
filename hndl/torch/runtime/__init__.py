"""What runs when a model is called: the generated `forward`, and the checks around it."""
