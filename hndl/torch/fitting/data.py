"""Go through tensors, arrays, a `Dataset` or a `DataLoader` in batches. Each process gets its share of each batch."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, RandomSampler

from ...errors import HNDLError
from ...text import listing
from .batches import Batch, BatchMaker, map_arrays, split_off_target
from .machine import Machine


@dataclass(frozen=True)
class Batching:
    size: int
    shuffles: bool
    machine: Machine
    maker: BatchMaker
    needs_pairs: bool = False
    """Whether a batch of one would fail, as it does in a batch norm that trains."""


class Data:
    """`length` is the number of batches in an epoch, if that is known."""

    def __init__(self, name: str, batching: Batching) -> None:
        self.name = name
        self.batching = batching
        self.length: int | None = None
        self._fillers: set[int] = set()

    def batches(self, epoch: int) -> Iterator[Batch]:
        for position, batch in enumerate(self._batches(epoch)):
            yield batch._replace(size=0) if position in self._fillers else batch

    def _batches(self, epoch: int) -> Iterator[Batch]:
        raise NotImplementedError

    def _shares(self, whole: list[list[int]]) -> list[list[int]]:
        """This process's part of each batch. Where it has none it runs a filler, since the others wait for it."""
        machine = self.batching.machine
        whole = machine.as_on_the_first(whole)
        if self.batching.needs_pairs and len(whole) > 1 and len(whole[-1]) < 2 * machine.processes:
            whole[-2:] = [whole[-2] + whole[-1]]
        self.length = len(whole)
        self._fillers = {position for position, rows in enumerate(whole) if len(rows) <= machine.rank}
        return [rows[machine.rank :: machine.processes] or rows[:1] for rows in whole]


class Arrays(Data):
    """Rows are copied out batch by batch, so the whole may be memory-mapped, or on another device."""

    def __init__(self, name: str, batching: Batching, pair: object) -> None:
        super().__init__(name, batching)
        self.inputs, self.target = (_arrays_in(part, name) for part in split_off_target(pair, name))
        lengths: list[int] = []
        map_arrays((self.inputs, self.target), lambda array: lengths.append(len(array)))
        if len(set(lengths)) > 1:
            message = f"the parts of {name} have {listing([f'{length:,}' for length in lengths])} examples"
            raise HNDLError("E_ARGUMENT", message, help="each needs the same examples, along its first axis")
        self.examples = lengths[0] if lengths else 0

    def _batches(self, epoch: int) -> Iterator[Batch]:
        order = torch.randperm(self.examples) if self.batching.shuffles else torch.arange(self.examples)
        whole = [rows.tolist() for rows in order.split(self.batching.size) if len(rows)]
        return map(self.batch_of, self._shares(whole))

    def batch_of(self, rows: list[int]) -> Batch:
        index = numpy.array(rows)

        def take(array: Any) -> Any:
            return array[torch.from_numpy(index) if isinstance(array, torch.Tensor) else index]

        return self.batching.maker.make(map_arrays(self.inputs, take), map_arrays(self.target, take), rows)


class Loaded(Data):
    """Batches that a `DataLoader`, or any other iterable, makes."""

    def __init__(self, name: str, batching: Batching, loader: Iterable[Any]) -> None:
        super().__init__(name, batching)
        self._loader = loader
        if not isinstance(getattr(loader, "dataset", None), IterableDataset) and isinstance(loader, Sized):
            self.length = len(loader)

    def _batches(self, epoch: int) -> Iterator[Batch]:
        sampler = getattr(self._loader, "sampler", None)
        if isinstance(sampler, DistributedSampler):
            sampler.set_epoch(epoch)
        for item in self._loader:
            yield self.batching.maker.make(*split_off_target(item, f"a batch of {self.name}"))


class Sampled(Loaded):
    """A dataset whose examples are chosen here, by `sampler`. `options` are those of its `DataLoader`."""

    def __init__(self, name: str, batching: Batching, dataset: Any, sampler: Iterable[Any], **options: Any) -> None:
        Data.__init__(self, name, batching)
        self._sampler = sampler
        self._loader = DataLoader(dataset, batch_sampler=_Later(self), **options)

    def rows(self) -> list[list[int]]:
        return self._shares([list(rows) for rows in self._sampler])


class _Later:
    """Draws the order when a `DataLoader` of the user's would, so that one seed gives both the same batches."""

    def __init__(self, data: Sampled) -> None:
        self._data = data

    def __iter__(self) -> Iterator[list[int]]:
        yield from self._data.rows()


def read_data(given: Any, name: str, batching: Batching) -> Data:
    is_list_of_examples = isinstance(given, list) and len(given) > 3 and isinstance(given[0], tuple | Mapping)
    is_array = isinstance(given, torch.Tensor) or hasattr(given, "__array__")
    if not is_list_of_examples and (isinstance(given, tuple | list | Mapping) or is_array):
        return Arrays(name, batching, given)
    if isinstance(given, Iterator):
        message = f"{name} is an iterator, which would be used up after one pass"
        raise HNDLError("E_ARGUMENT", message, help="pass what it iterates over, such as the DataLoader")
    if isinstance(given, IterableDataset):
        given = DataLoader(given, batching.size)
    elif hasattr(given, "__getitem__") and isinstance(given, Sized) and not isinstance(given, str):
        order = RandomSampler(given) if batching.shuffles and len(given) else range(len(given))
        return Sampled(name, batching, given, BatchSampler(order, batching.size, drop_last=False))
    if not isinstance(given, Iterable) or isinstance(given, str):
        remedy = "give (inputs, targets) as tensors or arrays, a Dataset or a DataLoader"
        raise HNDLError("E_ARGUMENT", f"{name} is a {type(given).__name__}", help=remedy)
    if batching.machine.processes == 1 or isinstance(getattr(given, "sampler", None), DistributedSampler):
        return Loaded(name, batching, given)
    return _shared_out(given, name, batching)


def _shared_out(loader: object, name: str, batching: Batching) -> Data:
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset) or not loader.batch_sampler:
        message = f"{name} cannot be shared out among processes, since its examples have no indices"
        raise HNDLError("E_ARGUMENT", message, help="use a Dataset with __getitem__, or one process")
    copied = ("collate_fn", "num_workers", "pin_memory", "worker_init_fn", "generator", "multiprocessing_context")
    options = {option: getattr(loader, option) for option in copied}
    return Sampled(name, batching, loader.dataset, loader.batch_sampler, **options)


def _arrays_in(holder: Any, name: str) -> Any:
    """A tuple or a dict holds several arrays. Whatever else NumPy can read is one, such as a list of labels."""
    if isinstance(holder, Mapping):
        return {key: _arrays_in(item, name) for key, item in holder.items()}
    if isinstance(holder, tuple | list) and holder and not isinstance(holder[0], numbers.Number | str | list):
        return tuple(_arrays_in(item, name) for item in holder)
    if isinstance(holder, torch.Tensor) and holder.dim():
        return holder
    try:
        array = numpy.asarray(holder)
    except ValueError:
        remedy = "pad them to one length; for a list of ready batches, pass DataLoader(batches, batch_size=None)"
        raise HNDLError("E_ARGUMENT", f"the examples of {name} have different lengths", help=remedy) from None
    if not array.ndim:
        message = f"{name} holds a {type(holder).__name__}, which has no examples"
        raise HNDLError("E_ARGUMENT", message, help="give tensors or arrays with the examples along their first axis")
    if array.dtype.kind not in "biufc":
        remedy = "number the classes with numpy.unique(labels, return_inverse=True), and use astype(float) on a table"
        raise HNDLError("E_ARGUMENT", f"{name} holds text or other objects, not numbers", help=remedy)
    return array
