"""The rules that both sides have, and their options under either side's names."""

import math
from dataclasses import dataclass

import torch
from torch import optim

from ._common import Json, require


@dataclass(frozen=True)
class Rule:
    name: str
    options: dict[str, str | tuple[str, ...]]
    """wgpu-optim's name for each of PyTorch's options, or for each part of one."""
    decoupled: bool | None = False
    """Whether weight decay is decoupled. None if the group's `decoupled_weight_decay` says."""


_ADAM: dict[str, str | tuple[str, ...]] = {"betas": ("beta1", "beta2"), "eps": "eps"}
_RULES: dict[type, Rule] = {
    optim.Adam: Rule("adam", _ADAM | {"amsgrad": "amsgrad"}, decoupled=None),
    optim.AdamW: Rule("adam", _ADAM | {"amsgrad": "amsgrad"}, decoupled=True),
    optim.NAdam: Rule("nadam", _ADAM | {"momentum_decay": "momentum_decay"}, decoupled=None),
    optim.RAdam: Rule("radam", _ADAM, decoupled=None),
    optim.Adamax: Rule("adamax", _ADAM),
    optim.Adadelta: Rule("adadelta", {"rho": "rho", "eps": "eps"}),
    optim.Adafactor: Rule(
        "adafactor",
        {"beta2_decay": "beta2_decay", "eps": ("eps1", "eps2"), "d": "d"},
        decoupled=True,
    ),
    optim.Adagrad: Rule(
        "adagrad",
        {"eps": "eps", "initial_accumulator_value": "initial_accumulator", "lr_decay": "lr_decay"},
    ),
    optim.RMSprop: Rule(
        "rmsprop", {"alpha": "rho", "eps": "eps", "centered": "centered", "momentum": "momentum"}
    ),
    optim.SGD: Rule(
        "sgd", {"momentum": "momentum", "nesterov": "nesterov", "dampening": "dampening"}
    ),
}
_FLAGS = {"amsgrad", "centered", "nesterov"}
_ADDED_IN_VERSION_2 = {"centered": False, "momentum": 0.0, "dampening": 0.0, "lr_decay": 0.0}


@dataclass(frozen=True)
class Group:
    """A group's hyper-parameters as wgpu-optim has them, in plain Python numbers."""

    rule: Json
    """The rule's name under `rule`, and its own options."""
    lr: float
    weight_decay: float
    decoupled: bool
    maximize: bool


def _rule_of(kind: type) -> Rule:
    known = ", ".join(sorted(each.__name__ for each in _RULES))
    require(kind in _RULES, f"wgpu-optim has no rule for {kind.__name__}; these convert: {known}")
    return _RULES[kind]


def _check_range(name: str, value: float) -> None:
    """Refuses what PyTorch takes and wgpu-optim would not load."""
    low, high, words = 0.0, torch.finfo(torch.float32).max, "finite and not negative"
    if name in ("beta1", "beta2", "rho"):
        high, words = math.nextafter(1, 0), "in [0, 1)"
    elif name in ("eps", "eps1"):
        low, words = 1e-16, "finite and at least 1e-16"
    elif name == "beta2_decay":
        low, high, words = -high, 0.0, "finite and not positive"
    require(low <= value <= high, f"`{name}` is {value}, but wgpu-optim needs it {words}")


def _effective_options(optimizer: optim.Optimizer, group: Json) -> Json:
    """The options that PyTorch's step uses, where they differ from what the group says."""
    if isinstance(optimizer, optim.Adagrad):
        key = "initial_accumulator_value"
        return group | {key: optimizer.defaults[key]}
    if isinstance(optimizer, optim.Adafactor) and group["eps"][0] is None:
        dtypes = {param.dtype for param in group["params"]} or {torch.float32}
        require(len(dtypes) == 1, "give Adafactor an `eps[0]`: its default differs between dtypes")
        return group | {"eps": (torch.finfo(dtypes.pop()).eps, group["eps"][1])}
    return group


def from_torch(optimizer: optim.Optimizer, group: Json) -> Group:
    rule, group = _rule_of(type(optimizer)), _effective_options(optimizer, group)
    given: Json = {}
    for theirs, ours in rule.options.items():
        if isinstance(ours, str):
            given[ours] = group[theirs]
        else:
            given.update(zip(ours, group[theirs], strict=True))
    own = {name: bool(value) if name in _FLAGS else float(value) for name, value in given.items()}
    lr, decay = float(group["lr"]), float(group["weight_decay"])
    for name, value in (own | {"lr": lr, "weight_decay": decay}).items():
        _check_range(name, value)
    decoupled = group["decoupled_weight_decay"] if rule.decoupled is None else rule.decoupled
    return Group({"rule": rule.name, **own}, lr, decay, bool(decoupled), bool(group["maximize"]))


def to_torch(kind: type, group: Group) -> Json:
    """The group's options for an optimizer of this class."""
    rule, own = _rule_of(kind), _ADDED_IN_VERSION_2 | group.rule
    require(own["rule"] == rule.name, f"the checkpoint's rule is {own['rule']}, not {rule.name}")
    options: Json = {"lr": group.lr, "weight_decay": group.weight_decay, "maximize": group.maximize}
    for theirs, ours in rule.options.items():
        options[theirs] = own[ours] if isinstance(ours, str) else tuple(own[part] for part in ours)
    if rule.decoupled is None:
        options["decoupled_weight_decay"] = group.decoupled
    else:
        require(
            group.decoupled == rule.decoupled or not group.weight_decay,
            f"{kind.__name__} has no {'decoupled' if group.decoupled else 'l2'} decay",
        )
    return options
