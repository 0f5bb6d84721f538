"""Names an optimizer's parameters, and finds them among a checkpoint's."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from torch import Tensor, optim

from ._common import NamedParams, require

Rename = Callable[[str], str]


@dataclass(frozen=True, eq=False)
class Param:
    names: list[str]
    """Tied weights can have several."""
    tensor: Tensor
    group: int

    @property
    def name(self) -> str:
        return self.names[0]


def unwrapped(name: str) -> str:
    """The name without what `torch.compile`, DDP and activation checkpointing add to it."""
    wrappers = ("_orig_mod", "_checkpoint_wrapped_module")
    parts = [part for part in name.split(".") if part not in wrappers]
    while len(parts) > 1 and parts[0] == "module":
        del parts[0]
    return ".".join(parts)


def name_params(
    optimizer: optim.Optimizer, named: NamedParams, rename: Rename | None
) -> list[Param]:
    """The optimizer's parameters, in its own order."""
    names: dict[Tensor, list[str]] = defaultdict(list)
    for pair in named:
        require(isinstance(pair, tuple | list), "`named` must be like `model.named_parameters()`")
        name, tensor = pair
        names[tensor].append(rename(name) if rename else name)
    params: dict[str, Param] = {}
    for index, group in enumerate(optimizer.param_groups):
        for tensor in group["params"]:
            require(tensor in names, f"a parameter of group {index} has no name")
            param = Param(names[tensor], tensor, index)
            require(param.name not in params, f"the optimizer has two parameters `{param.name}`")
            require(tensor.is_floating_point(), f"`{param.name}` is {tensor.dtype}")
            require(not hasattr(tensor, "device_mesh"), f"`{param.name}` is a DTensor")
            params[param.name] = param
    return list(params.values())


def _some(names: Collection[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in sorted(names)[:3])
    return listed + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def match(params: list[Param], saved: Collection[str], *, ignore_extra: bool) -> dict[Param, str]:
    """Each parameter's name in a checkpoint. Wrappers are disregarded if the exact names fail."""
    found = {param: name for param in params for name in reversed(param.names) if name in saved}
    if len(found) < len(params):
        by_plain_name = defaultdict(list)
        for name in saved:
            by_plain_name[unwrapped(name)].append(name)
        found = {}
        for param in params:
            fits = {name for own in param.names for name in by_plain_name[unwrapped(own)]}
            require(len(fits) < 2, f"`{param.name}` could be any of {_some(fits)}: pass `rename`")
            if fits:
                found[param] = fits.pop()
    missing = [param.name for param in params if param not in found]
    require(not missing, f"the checkpoint lacks {_some(missing)}; `rename` can map names")
    used = set(found.values())
    require(len(used) == len(params), "two parameters fit one saved tensor: pass `rename`")
    extra = set(saved) - used
    require(
        ignore_extra or not extra,
        f"the optimizer lacks {_some(extra)}; `ignore_extra=True` leaves out such tensors",
    )
    return found
