"""From a checkpoint to a PyTorch optimizer."""

import json
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, optim

from . import _q8, _schedule
from ._common import Json, NamedParams, StrPath, require
from ._format import WEIGHTS, Checkpoint
from ._moments import Moment, moments
from ._names import Param, Rename, match, name_params
from ._rules import to_torch


@dataclass(frozen=True)
class Imported:
    """What a checkpoint has that the optimizer has no place for."""

    steps: int
    """The steps of the run so far, taken or skipped."""
    metadata: dict[str, str]
    """What was saved with `Snapshot::metadata`, or given to `export_state`."""


def import_state(
    optimizer: optim.Optimizer,
    named: NamedParams,
    path: StrPath,
    *,
    weights: bool = False,
    ignore_extra: bool = False,
    rename: Rename | None = None,
) -> Imported:
    """Loads the state and the groups' hyper-parameters from a file of `Optimizer::save`.

    Clipping, loss scaling and freezing are the training loop's in PyTorch, and are left to it.
    Everything is read and checked before anything is changed.

    Args:
        named: `model.named_parameters()`.
        weights: Also load the weights, from a file that was saved with them.
        ignore_extra: Let the file have tensors that the optimizer lacks.
        rename: Gives the name in the file for each name in `named`.
    """
    params = name_params(optimizer, named, rename)
    try:
        with safe_open(path, framework="pt") as file:
            saved = Checkpoint(file)
            names = match(params, saved.listings.keys(), ignore_extra=ignore_extra)
            options = _group_options(optimizer, saved, names)
            states = [_state(saved, names[param], param) for param in params]
            values = {p: _weights(saved, names[p], p) for p in params if weights}
    except (ValueError, SafetensorError) as error:
        raise ValueError(f"{path}: {error}") from error
    except (LookupError, TypeError) as error:
        raise ValueError(f"{path}: its metadata is not valid: {error!r}") from error

    groups = optimizer.state_dict()["param_groups"]
    for index, group in enumerate(groups):
        group |= options.get(index, {})
    optimizer.load_state_dict({"state": dict(enumerate(states)), "param_groups": groups})
    for param, loaded in values.items():
        param.tensor.detach().copy_(loaded)
    user = {key: value for key, value in saved.user.items() if key != _schedule.METADATA_KEY}
    return Imported(saved.steps, user)


def _group_options(
    optimizer: optim.Optimizer, saved: Checkpoint, names: dict[Param, str]
) -> dict[int, Json]:
    """The new options of each of the optimizer's groups, from the saved group of its tensors."""
    notes = json.loads(saved.user.get(_schedule.METADATA_KEY, "[]"))
    if len(notes) != len(saved.groups):
        notes = [{}] * len(saved.groups)
    firsts: dict[int, tuple[str, int]] = {}
    for param, name in names.items():
        source = saved.listings[name]["group"]
        first_name, first = firsts.setdefault(param.group, (name, source))
        require(
            saved.groups[source] == saved.groups[first],
            f"`{first_name}` and `{name}` have different hyper-parameters, so they need two groups",
        )
    found = {}
    for index, (_, source) in firsts.items():
        group, stored = optimizer.param_groups[index], saved.groups[source]
        options = to_torch(type(optimizer), stored)
        options |= _schedule.join(group, stored.lr, saved.lr_factor, notes[source])
        # A scheduler's rates are tensors if the learning rate is one.
        kinds = {key: group["lr"] for key in options if key.endswith("_lr")} | group
        found[index] = {key: _like(kinds.get(key), value) for key, value in options.items()}
    return found


def _like(old: object, new: Any) -> Any:
    """An option stays a tensor, which `capturable` and `torch.compile` depend on."""
    if isinstance(old, Tensor):
        return torch.full_like(old, new)
    if isinstance(old, tuple | list):
        return tuple(map(_like, old, new))
    return new


def _saved_shape(saved: Checkpoint, name: str, param: Param) -> list[int]:
    """A flat shape on either side fits any of that length, as in `Checkpoint::load`."""
    listing, own = saved.listings[name], list(param.tensor.shape)
    shape: list[int] = [listing["len"]] if listing.get("shape") is None else listing["shape"]
    flat = min(len(shape), len(own)) < 2 and listing["len"] == param.tensor.numel()
    require(flat or shape == own, f"`{name}` has the shape {shape}, but {own} in the model")
    return shape


def _flat_moments(saved: Checkpoint, name: str, wanted: list[Moment]) -> dict[Moment, Tensor]:
    coded = [moment for moment in wanted if saved.is_q8 and moment.code]
    found = {
        moment: saved.read(f"{name}.{moment.name}", [torch.float32], [moment.shape.numel()])
        for moment in wanted
        if moment not in coded
    }
    if coded:
        blocks = -(-coded[0].shape.numel() // _q8.BLOCK)
        codes = {
            m: saved.read(f"{name}.{m.name}", [torch.uint8], [blocks, _q8.BLOCK]) for m in coded
        }
        width = _q8.scale_count(len(coded), saved.version)
        found |= _q8.decode(codes, saved.read(f"{name}.scales", [torch.uint16], [blocks, width]))
    return found


def _laid_out(key: str, values: Tensor, like: Tensor) -> Tensor:
    """The values in the memory format of `like`: fused kernels walk both by address."""
    values = values.reshape(like.shape)
    placed = torch.empty_like(like, requires_grad=False).copy_(values)
    if like.element_size() < values.element_size():
        overflows = placed.isinf().sum().item() > values.isinf().sum().item()
        require(not overflows, f"`{key}` has a value that {like.dtype} cannot hold")
    return placed


def _state(saved: Checkpoint, name: str, param: Param) -> Json:
    listing, tensor = saved.listings[name], param.tensor
    rule = saved.groups[listing["group"]].rule
    rank = len(_saved_shape(saved, name, param))
    require(
        rule["rule"] != "adafactor" or (rank > 1) == (tensor.dim() > 1),
        f"Adafactor factors `{name}` on only one side: give it the same shape on both",
    )
    plain = all(factor == 1 for factor in listing.get("column_lr") or [])
    require(plain, f"`{name}` has column rates, which PyTorch lacks: set them to 1 and save again")
    step = int(saved.read(f"{name}.step", [torch.int64], []))
    require(0 <= step < 2**32, f"`{name}.step` is {step}, but must be from 0 to {2**32 - 1}")

    # `load_state_dict` gives plain numbers the dtype and the device that the optimizer wants.
    state: Json = {} if rule["rule"] == "sgd" else {"step": float(step)}
    for moment, values in _flat_moments(saved, name, moments(rule, tensor.shape)).items():
        moment.check(name, values)
        if moment.name == "mu_product":
            state[moment.name] = values.item()
        else:
            like = tensor if moment.shape == tensor.shape else tensor.new_empty(moment.shape)
            state[moment.name] = _laid_out(f"{name}.{moment.name}", values, like)
    # SGD's first step is not dampened, and PyTorch knows that step by the lack of a buffer.
    return {} if rule.get("dampening") and step == 0 else state


def _weights(saved: Checkpoint, name: str, param: Param) -> Tensor:
    key = f"{name}.{WEIGHTS}"
    require(saved.has(key), f"it has no weights for `{name}`: it was saved without them")
    values = saved.read(key, [torch.float32, torch.bfloat16], _saved_shape(saved, name, param))
    return _laid_out(key, values, param.tensor)
