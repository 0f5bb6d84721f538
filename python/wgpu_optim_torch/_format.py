"""The checkpoint file: its metadata, its checksums and its stored groups."""

import json
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from ._common import Json, StrPath, require
from ._files import replace_file
from ._rules import Group

WEIGHTS = "model-weights"
"""The suffix of a tensor's weights."""
_VERSION_KEY = "wgpu_optim_version"
_TEXTS = ("optimizer", "tensors", "user")
_CHECKSUMS = "checksums"
"""A CRC-32 of the three texts, and then one of each other array in the order of their keys."""


def _crc(array: Tensor) -> int:
    return zlib.crc32(array.reshape(-1).view(torch.uint8).numpy().data) if array.numel() else 0


def _crc_of_texts(metadata: dict[str, str]) -> int:
    return zlib.crc32("".join(metadata[key] for key in _TEXTS).encode())


def store_group(group: Group) -> Json:
    return {
        "rule": group.rule,
        "lr": group.lr,
        "weight_decay": {"decoupled" if group.decoupled else "l2": group.weight_decay},
        "maximize": group.maximize,
        "frozen": False,
    }


def _load_group(stored: Json) -> Group:
    ((kind, decay),) = stored["weight_decay"].items()
    return Group(stored["rule"], stored["lr"], decay, kind == "decoupled", stored["maximize"])


def write(
    path: StrPath,
    manifest: Json,
    listings: list[Json],
    user: dict[str, str],
    arrays: dict[str, Tensor],
) -> None:
    texts = (json.dumps(part, allow_nan=False) for part in (manifest, listings, user))
    metadata = dict(zip(_TEXTS, texts, strict=True)) | {_VERSION_KEY: "2"}
    sums = [_crc_of_texts(metadata), *(_crc(arrays[key]) for key in sorted(arrays))]
    checksums = torch.from_numpy(np.array(sums, "<u4").view(np.uint8).reshape(-1, 4))
    replace_file(path, arrays | {_CHECKSUMS: checksums}, metadata)


class Checkpoint:
    """An open file of version 1 or 2."""

    def __init__(self, file: safe_open) -> None:
        self._file, self._keys = file, set(file.keys())
        self._checksums: dict[str, int] = {}
        metadata = file.metadata() or {}
        version = metadata.get(_VERSION_KEY)
        require(version, f"it is not a checkpoint: its metadata has no `{_VERSION_KEY}`")
        require(version in ("1", "2"), f"its format version is {version}; this reads 1 and 2")
        self.version = int(metadata[_VERSION_KEY])
        if self.version > 1:
            keys = sorted(self._keys - {_CHECKSUMS})
            stored = self.read(_CHECKSUMS, [torch.uint8], [1 + len(keys), 4])
            first, *rest = stored.numpy().view("<u4").ravel().tolist()
            intact = first == _crc_of_texts(metadata)
            require(intact, "it is damaged: its metadata does not match its checksum")
            self._checksums = dict(zip(keys, rest, strict=True))

        manifest = json.loads(metadata["optimizer"])
        factor = manifest["options"].get("lr_factor")
        self.lr_factor: float = 1.0 if factor is None else factor
        self.is_q8: bool = manifest["options"]["state"] == "q8"
        self.steps: int = manifest["steps"]
        self.groups = [_load_group(stored) for stored in manifest["groups"]]
        self.listings: Json = {each["name"]: each for each in json.loads(metadata["tensors"])}
        self.user: dict[str, str] = json.loads(metadata["user"]) if self.version > 1 else {}

    def has(self, key: str) -> bool:
        return key in self._keys

    def read(self, key: str, dtypes: Sequence[torch.dtype], shape: Sequence[int]) -> Tensor:
        """A checked copy of an array. What safetensors returns is a view of the file."""
        require(self.has(key), f"it has no `{key}`")
        array: Tensor = self._file.get_tensor(key).clone()
        require(
            array.dtype in dtypes and list(array.shape) == list(shape),
            f"`{key}` is {array.dtype} {list(array.shape)}, but must be {dtypes[0]} {list(shape)}",
        )
        intact = key not in self._checksums or self._checksums[key] == _crc(array)
        require(intact, f"it is damaged: `{key}` does not match its checksum")
        return array
