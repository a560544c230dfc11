"""Keep notes on tensors' memory, for as long as that lives."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

Note = TypeVar("Note")


class ByStorage(Generic[Note]):
    """A mapping in which all views of one storage are the same key. It keeps no storage alive.

    >>> notes = ByStorage(on_free=print)
    >>> tensor = torch.zeros(4)
    >>> notes[tensor] = "freed"
    >>> tensor[1:] in notes
    True
    >>> del tensor
    freed

    Args:
        on_free: Called with a storage's note when the storage is freed.
    """

    def __init__(self, on_free: Callable[[Note], None] | None = None) -> None:
        self._on_free = on_free
        self._notes: dict[int, tuple[Note, object]] = {}
        """By the id of a storage: its note, and the weak reference that must live for its callback to run."""

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return id(_storage_of(tensor)) in self._notes

    def __getitem__(self, tensor: torch.Tensor) -> Note:
        return self._notes[id(_storage_of(tensor))][0]

    def __setitem__(self, tensor: torch.Tensor, note: Note) -> None:
        storage = _storage_of(tensor)
        key = id(storage)
        self._notes[key] = (note, weakref.ref(storage, lambda _: self._forget(key)))

    def _forget(self, key: int) -> None:
        note, _ = self._notes.pop(key)
        if self._on_free:
            self._on_free(note)


def _storage_of(tensor: torch.Tensor) -> object:
    """PyTorch keeps one Python object for a storage as long as any tensor uses it. A sparse tensor has none."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def bytes_held(tensor: torch.Tensor) -> int:
    """The size of a tensor's whole storage."""
    if tensor.layout == torch.sparse_coo:
        return tensor._values().nbytes + tensor._indices().nbytes
    return tensor.untyped_storage().nbytes()
