"""Find and read the files of a checkpoint, on the Hub or on disk."""
