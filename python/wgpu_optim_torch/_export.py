"""From a PyTorch optimizer to a checkpoint."""

import json
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, optim

from . import _format, _schedule
from ._common import Json, NamedParams, StrPath, require
from ._files import on_host, weights_dtype
from ._moments import moments, step_count
from ._names import Param, Rename, name_params
from ._rules import Group, from_torch


def export_state(
    optimizer: optim.Optimizer,
    named: NamedParams,
    path: StrPath,
    *,
    weights: bool = False,
    clip_norm: float | None = None,
    steps: int | None = None,
    metadata: Mapping[str, object] | None = None,
    rename: Rename | None = None,
) -> None:
    """Writes the state and the groups' hyper-parameters as a file for `Checkpoint::open`.

    Args:
        named: `model.named_parameters()`.
        weights: Also write the weights, for `Checkpoint::restore_weights`.
        clip_norm: The threshold of the loop's `clip_grad_norm_`, which the optimizer cannot know.
        steps: The steps so far. Default: the largest count of any parameter. SGD keeps none.
        metadata: Values of your own, stored as strings, for `Checkpoint::metadata`.
        rename: Gives the name in the file for each name in `named`.
    """
    groups = [from_torch(optimizer, group) for group in optimizer.param_groups]
    params = name_params(optimizer, named, rename)
    if steps is None:
        steps = max((step_count(optimizer.state.get(p.tensor, {})) for p in params), default=0)
    schedule = _schedule.split(optimizer.param_groups)
    manifest = _manifest(groups, schedule, clip_norm, int(steps))

    user = {str(key): str(value) for key, value in (metadata or {}).items()}
    if any(schedule.notes):
        user[_schedule.METADATA_KEY] = json.dumps(schedule.notes)

    arrays: dict[str, Tensor] = {}
    for param in params:
        arrays |= _state_arrays(param, groups[param.group], optimizer.state.get(param.tensor, {}))
        if weights:
            # A copy, because safetensors refuses arrays that share memory.
            values = on_host(param.tensor, weights_dtype(param.tensor), copy=True)
            arrays[f"{param.name}.{_format.WEIGHTS}"] = values
    _format.write(path, manifest, [_listing(param) for param in params], user, arrays)


def _manifest(
    groups: list[Group], schedule: _schedule.Schedule, clip_norm: float | None, steps: int
) -> Json:
    require(0 <= steps < 2**32, f"`steps` is {steps}, but must be from 0 to {2**32 - 1}")
    f32 = torch.finfo(torch.float32)
    valid = clip_norm is None or f32.tiny <= clip_norm <= f32.max
    require(valid, f"`clip_norm` is {clip_norm}, but must be positive and finite")
    return {
        "groups": [
            _format.store_group(replace(group, lr=rate))
            for group, rate in zip(groups, schedule.rates, strict=True)
        ],
        "options": {
            "check": True,
            "clip": None if clip_norm is None else {"norm": float(clip_norm)},
            "loss_scale": {"fixed": 1.0},
            "grad_divisor": 1.0,
            "zero_grads": False,
            "average_decay": None,
            "state": "f32",
            "seed": 0,
            "lr_factor": schedule.factor,
        },
        "loss_scale": 1.0,
        "clean_steps": 0,
        "skips": 0,
        "consecutive_skips": 0,
        "steps": steps,
    }


def _listing(param: Param) -> Json:
    return {
        "name": param.name,
        "len": param.tensor.numel(),
        "shape": list(param.tensor.shape),
        "group": param.group,
        "average_started": False,
    }


def _state_arrays(param: Param, group: Group, state: Json) -> dict[str, Tensor]:
    arrays = {f"{param.name}.step": torch.tensor(step_count(state))}
    for moment in moments(group.rule, param.tensor.shape):
        values = state.get(moment.name)
        if values is None:
            values = torch.full(moment.shape, moment.initial, device="cpu")
        fits = values.shape == moment.shape
        require(fits, f"`{moment.name}` of `{param.name}` does not have the shape of its parameter")
        values = on_host(values, torch.float32).reshape(-1)
        moment.check(param.name, values)
        arrays[f"{param.name}.{moment.name}"] = values
    return arrays
