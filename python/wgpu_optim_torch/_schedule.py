"""Carries what a learning-rate scheduler keeps in the optimizer's groups.

PyTorch's groups have `initial_lr` and the present `lr`. A checkpoint's have one rate each, and
share a factor. The scheduler's own keys also go into the checkpoint's metadata, because a Rust
program may overwrite the rates.
"""

import math
from dataclasses import dataclass

from ._common import Json

METADATA_KEY = "torch_schedule"
_KEYS = ("initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr")
_F32_ROUNDING = 2**-22


@dataclass(frozen=True)
class Schedule:
    rates: list[float]
    factor: float
    notes: list[Json]
    """The scheduler's keys in each group."""


def split(groups: list[Json]) -> Schedule:
    """Takes the schedule's factor out of the groups' rates, if they have one in common."""
    notes: list[Json] = [{key: float(g[key]) for key in _KEYS if key in g} for g in groups]
    rates = [float(group["lr"]) for group in groups]
    if all("initial_lr" in note for note in notes):
        initial = [note["initial_lr"] for note in notes]
        pairs = list(zip(rates, initial, strict=True))
        factor = next((now / first for now, first in pairs if first), 1.0)
        if all(math.isclose(now, first * factor, rel_tol=_F32_ROUNDING) for now, first in pairs):
            return Schedule(initial, factor, notes)
    return Schedule(rates, 1.0, notes)


def join(group: Json, rate: float, factor: float, note: Json) -> Json:
    """The keys to set in PyTorch's `group`, for a saved group's rate and note."""
    keys = note | {"lr": rate * factor}
    if "initial_lr" in note:
        return keys
    # With no note and a factor of 1, the rate may be one that a schedule has already lowered.
    own = group["initial_lr" if "initial_lr" in group else "lr"]
    is_initial = factor != 1 or math.isclose(float(own), rate, rel_tol=_F32_ROUNDING)
    return keys | ({"initial_lr": rate} if is_initial else {})
