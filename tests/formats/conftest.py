collect_ignore_glob = ["*.ipynb"]  # these are opened as they were saved, never run again
