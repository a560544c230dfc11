"""The kernel's side of the editor: hints, diagnostics, completion and help for text that has not been run."""
