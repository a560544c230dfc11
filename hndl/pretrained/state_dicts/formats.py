"""Say what a file is, when it cannot be read as weights, and how to convert it."""

from __future__ import annotations

import contextlib
import pickletools
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ...text import listing
from ...values import literal
from ..request import Refusal, gist, refuse
from .unpickling import stand_ins

_TENSOR_PARTS = ("torch._utils.", "torch._tensor.", "collections.OrderedDict", "collections.Counter", "_codecs.")
"""How the names start that PyTorch's reader allows by itself."""
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
"""The first thing in a file that PyTorch wrote before 1.6."""
_FRAMED_PROTOCOL = 4

# By how a file starts: what it is, and the remedy. {path} and {new} are the file and its converted copy.
_SIGNATURES = {
    (b"version https://git-lfs",): ("a Git LFS pointer, not the weights", "run git lfs pull in its repository"),
    (b"<!DOCTYPE", b"<!doctype", b"<html"): (
        "a web page, not the weights",
        "the download gave the page about the file; download the file itself",
    ),
    (b"\x1f\x8b",): (
        "compressed with gzip",
        "unpack it: pathlib.Path({new}).write_bytes(gzip.open({path}).read()); for a tar, shutil.unpack_archive",
    ),
    (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): ("compressed", "unpack it first"),
    (b"GGUF",): (
        "a GGUF file, as llama.cpp reads",
        'convert it: transformers.AutoModelForCausalLM.from_pretrained(".", gguf_file={path}).save_pretrained("model")',
    ),
    (b"\x89HDF",): ("an HDF5 file, as Keras writes", "use a PyTorch checkpoint of the same network"),
    (b"\x93NUMPY",): (
        "one NumPy array",
        'give it its name: torch.save({{"weight": torch.from_numpy(numpy.load({path}))}}, {new})',
    ),
}


@dataclass
class _Pickle:
    """What a pickle holds, as far as its opcodes tell. They are listed, and never run."""

    protocol: int = 0
    classes: list[str] = field(default_factory=list)
    has_module: bool = False
    is_from_torch: bool = False
    is_whole: bool = False


def why_unreadable(path: Path, shown: str, error: Exception, again: str) -> Refusal:
    """The error for a file that reading failed on. `shown` is what to call it, and `again` how to get a whole one."""
    what, remedy = _identify(path) or (f"truncated or damaged, or is no file of weights ({gist(error)})", "")
    converted = Path(shown).stem + ".state_dict.pt"
    remedy = remedy.format(path=literal(str(path)), new=literal(converted)) or again
    return refuse(f"{shown} is {what}", remedy, "source")


def _identify(path: Path) -> tuple[str, str] | None:
    with contextlib.suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        start = file.read(512)
        file.seek(0)
        if not start:
            return "empty", ""
        for signatures, verdict in _SIGNATURES.items():
            if start.lstrip().startswith(signatures):
                return verdict
        if start.startswith(b"PK\x03\x04"):
            return _identify_zip(file)
        if start.startswith(b"\x80"):
            return _identify_pickle(_scan(file))
        if start[257:262] == b"ustar":
            return "a tar archive", 'unpack it: shutil.unpack_archive({path}, format="tar")'
        if path.suffix == ".onnx":
            return "an ONNX graph", "use the PyTorch checkpoint that it was exported from"
        if path.suffix == ".distcp" or path.name == ".metadata":
            return "a part of a distributed checkpoint", DISTRIBUTED_REMEDY.format(folder=literal(str(path.parent)))
    return None


DISTRIBUTED_REMEDY = 'join it: torch.distributed.checkpoint.format_utils.dcp_to_torch_save({folder}, "weights.pt")'


def _identify_zip(file: IO[bytes]) -> tuple[str, str] | None:
    if not zipfile.is_zipfile(file):
        return "truncated: it lacks the end of its zip archive", ""
    with zipfile.ZipFile(file) as archive:
        members = {name.rpartition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in members:
            remedy = "if you trust it, convert it: torch.save(torch.jit.load({path}).state_dict(), {new})"
            return "a TorchScript archive, which holds code", remedy
        if "archive_format" in members or "serialized_exported_program.json" in members:
            remedy = "if you trust it, convert it: torch.save(torch.export.load({path}).state_dict, {new})"
            return "a program that torch.export saved", remedy
        if members and all(name.endswith(".npy") for name in members):
            tensors = "{{name: torch.from_numpy(array) for name, array in numpy.load({path}).items()}}"
            return "an archive of NumPy arrays", f"convert it: torch.save({tensors}, {{new}})"
        if "data.pkl" not in members:
            return (
                "a zip archive that torch.save did not write",
                'unpack it: shutil.unpack_archive({path}, format="zip")',
            )
        with archive.open(members["data.pkl"]) as data:
            found = _scan(data)
    found.is_from_torch = True
    return _identify_pickle(found)


def _identify_pickle(found: _Pickle) -> tuple[str, str] | None:
    if not found.is_whole:
        return None
    trusting = "if you trust it, convert it: "
    load = "torch.load({path}, weights_only=False)"
    if not found.is_from_torch:
        return "a plain pickle, which can run code", trusting + 'torch.save(pickle.load(open({path}, "rb")), {new})'
    # What a file holds beside the module decides where its state dict is, so the line takes the usual cases.
    if found.has_module:
        remedy = f"{trusting}torch.save({load}.state_dict(), {{new}})"
        return "a pickled module, so reading it could run code", remedy + "; in a dict, pick the module first"
    allowed = stand_ins()
    if strangers := [name for name in found.classes if name not in allowed and not _is_tensor_part(name)]:
        what = f"more than tensors and plain settings ({listing(strangers, most=3)}), so reading it could run code"
        return what, f'{trusting}torch.save({load}["state_dict"], {{new}}), with the key that your weights are under'
    if found.protocol >= _FRAMED_PROTOCOL:
        what = f"saved with pickle protocol {found.protocol}, which PyTorch's safe reader does not know"
        return what, f"{trusting}torch.save({load}, {{new}})"
    return None


def _is_tensor_part(name: str) -> bool:
    is_dtype_or_storage = name.startswith("torch.") and name.count(".") == 1
    return is_dtype_or_storage or name.startswith(_TENSOR_PARTS)


def _scan(file: IO[bytes]) -> _Pickle:
    found = _Pickle()
    with contextlib.suppress(Exception):  # it may be cut short anywhere
        _scan_one(file, found)
        if found.is_from_torch:  # the old format has its version and the machine's sizes before the object
            for _ in range(3):
                _scan_one(file, found)
        found.is_whole = True
    return found


def _scan_one(file: IO[bytes], found: _Pickle) -> None:
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.name == "PROTO":
            found.protocol = int(argument or 0)
        elif opcode.name == "GLOBAL":
            # Protocol 2 writes the names that Python 2 had.
            name = str(argument).replace("__builtin__ ", "builtins ").replace(" xrange", " range").replace(" ", ".")
            if name not in found.classes:
                found.classes.append(name)
        elif argument == "_modules":
            found.has_module = True
        elif argument == _LEGACY_MAGIC:
            found.is_from_torch = True
