"""What stands behind the `pretrained` operator. transformers, timm and the Hub client are imported only when needed."""

from pathlib import Path as _Path

# Released pickles name modules that have moved since.
__path__.append(str(_Path(__file__).parents[1] / "_old_paths" / "pretrained"))
