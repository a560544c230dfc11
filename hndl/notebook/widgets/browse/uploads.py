"""A picture that the page sends, in parts because Jupyter's server drops the connection on a message over 10 MiB."""

from __future__ import annotations

import io
from typing import Any

from ....caching import cached_property
from ....errors import HNDLError
from ....pretrained.optional_imports import need
from ....pretrained.request import gist
from ....text import shorten


class Upload:
    """The file's own bytes, so that a preview of it is the same as one of its path."""

    def __init__(self, name: str) -> None:
        self._name = shorten(name, 80) or "this file"
        self._file = io.BytesIO()

    def add(self, offset: int, part: memoryview) -> None:
        self._file.seek(offset)  # the page repeats a part whose answer it has not had
        self._file.write(part)

    @cached_property
    def picture(self) -> Any:
        """The decoded image, turned as its EXIF data says."""
        pillow = need("PIL.Image")
        operations = need("PIL.ImageOps")
        try:
            # A copy, since an abandoned preview may still be reading the file on its own thread.
            return operations.exif_transpose(pillow.open(io.BytesIO(self._file.getvalue())))
        except pillow.UnidentifiedImageError:
            message = f"{self._name} is not an image that Pillow can read"
            remedy = "choose a PNG, JPEG, TIFF, WebP, BMP or GIF file"
        except pillow.DecompressionBombError:
            message = f"{self._name} has more pixels than Pillow will open"
            remedy = "save a smaller copy; a preview shrinks it to the input's size anyway"
        except Exception as error:  # each of Pillow's decoders raises types of its own
            message = f"{self._name} cannot be decoded ({gist(error)})"
            remedy = "copy it again, or save it as a PNG"
        raise HNDLError("E_ARGUMENT", message, help=remedy)
