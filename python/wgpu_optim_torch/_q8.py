"""Decodes 8-bit state to f32, with the same bits as `src/program/state/q8.rs`."""

import torch
from torch import Tensor

from ._moments import Moment

BLOCK = 16


def scale_count(coded: int, version: int) -> int:
    """The scales of a block: padded to an even number, except a single one since version 2."""
    return 1 if coded == 1 and version > 1 else coded + coded % 2


def _on_grid(codes: Tensor, scales: Tensor) -> Tensor:
    """A scale packs a base and a shift. Code `c` is the f32 with the bits `base + (c << shift)`."""
    bits = (scales >> 3 << 18) + (codes << (16 + (scales & 7)))
    return bits.view(torch.float32).masked_fill_(codes == 0, 0)


def _ratio(codes: Tensor, scales: Tensor, squares: Tensor) -> Tensor:
    """A signed code counts steps of a bf16 scale, times a power of two near the square's root."""
    units = ((squares.view(torch.int32) >> 24) + 64) << 23
    return codes.view(torch.int8) * (scales << 16).view(torch.float32) * units.view(torch.float32)


def decode(codes: dict[Moment, Tensor], scales: Tensor) -> dict[Moment, Tensor]:
    """`codes` are U8 `[blocks, 16]`, in the order of the columns of `scales`."""
    columns = dict(zip(codes, scales.int().split(1, dim=1), strict=False))
    squares = {m: _on_grid(codes[m].int(), columns[m]) for m in codes if m.code == "square"}
    decoded = dict(squares)
    for moment, own in codes.items():
        if moment.code == "ratio":
            decoded[moment] = _ratio(own, columns[moment], next(iter(squares.values())))
        elif moment.code == "signed":
            sizes = _on_grid(own.int() & 127, columns[moment])
            decoded[moment] = sizes.where(own < 128, -sizes)
    return {moment: values.flatten()[: moment.shape.numel()] for moment, values in decoded.items()}
