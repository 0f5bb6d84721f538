"""Writes safetensors files."""

import json
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import torch
from safetensors.torch import save_file
from torch import Tensor

from ._common import StrPath, require


def on_host(tensor: Tensor, dtype: torch.dtype, *, copy: bool = False) -> Tensor:
    """The values as a file has them: dense and row-major, whatever the tensor's memory format."""
    return tensor.detach().to_dense().to("cpu", dtype, copy=copy).contiguous()


def weights_dtype(tensor: Tensor) -> torch.dtype:
    """wgpu-optim's weights are f32 or bf16."""
    return torch.bfloat16 if tensor.dtype == torch.bfloat16 else torch.float32


def replace_file(path: StrPath, arrays: dict[str, Tensor], metadata: dict[str, str]) -> None:
    """Moves the file into place when it is whole, so a write that fails leaves the old one."""
    target = Path(path).resolve()
    require(target.is_file() or not target.exists(), f"{path} is not a regular file")
    # A hash of the name, which may be too long to add to.
    prefix = f".partial-{zlib.crc32(os.fsencode(target.name)):08x}-"
    with (
        _writing_in(target.parent, prefix),
        tempfile.TemporaryDirectory(dir=target.parent, prefix=prefix) as folder,
    ):
        partial = Path(folder, "file")
        partial.touch()
        mode = (target if target.exists() else partial).stat().st_mode
        save_file(arrays, partial, metadata)
        with partial.open("rb+") as file:
            _sort_metadata(file)
            file.flush()
            os.fsync(file.fileno())
        partial.chmod(mode)
        partial.replace(target)


def _sort_metadata(file: BinaryIO) -> None:
    """safetensors writes its entries in a random order, so equal contents would differ in bytes."""
    size = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(size))
    header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
    file.seek(8)
    file.write(json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode().ljust(size))


@contextmanager
def _writing_in(folder: Path, prefix: str) -> Iterator[None]:
    """Removes the partial files that killed writers left, and syncs the folder afterwards.

    Every writer holds a shared lock on the folder, so an exclusive one shows that none is alive.
    Where folders cannot be locked, nothing is removed.
    """
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for abandoned in folder.glob(f"{prefix}*"):
                shutil.rmtree(abandoned)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
