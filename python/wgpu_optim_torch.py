"""Moves optimizer state between PyTorch and wgpu-optim, and records traces.

Needs torch and safetensors. What the other side cannot express raises ValueError.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, optim

Json = dict[str, Any]
NamedParams = Iterable[tuple[str, Tensor]]


@dataclass(frozen=True)
class _Rule:
    name: str
    options: dict[str, str]
    """Our name for each of PyTorch's options."""
    moments: tuple[str, ...]
    unsupported: tuple[str, ...] = ()


_ADAM = _Rule("adam", {"eps": "eps", "amsgrad": "amsgrad"}, ("exp_avg", "exp_avg_sq"))
_RULES: dict[type, _Rule] = {
    optim.Adam: _ADAM,
    optim.AdamW: _ADAM,
    optim.Adadelta: _Rule("adadelta", {"rho": "rho", "eps": "eps"}, ("square_avg", "acc_delta")),
    optim.RMSprop: _Rule(
        "rmsprop", {"alpha": "rho", "eps": "eps"}, ("square_avg",), ("momentum", "centered")
    ),
    optim.Adagrad: _Rule(
        "adagrad",
        {"eps": "eps", "initial_accumulator_value": "initial_accumulator"},
        ("sum",),
        ("lr_decay",),
    ),
    optim.SGD: _Rule("sgd", {"momentum": "momentum", "nesterov": "nesterov"}, (), ("dampening",)),
}


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _rule(optimizer: optim.Optimizer) -> _Rule:
    kind = type(optimizer)
    _require(kind in _RULES, f"wgpu-optim has no rule for {kind.__name__}")
    return _RULES[kind]


def _describe(optimizer: optim.Optimizer, group: Json) -> tuple[Json, Json]:
    """The rule's own options, and those around it, under the names that traces use."""
    rule = _rule(optimizer)
    for option in rule.unsupported:
        _require(not group[option], f"wgpu-optim's {rule.name} has no `{option}`")
    own: Json = {ours: group[theirs] for theirs, ours in rule.options.items()}
    own["rule"] = rule.name
    if "betas" in group:
        own["beta1"], own["beta2"] = map(float, group["betas"])
    _require(own.get("eps", 1) >= 1e-16, "wgpu-optim needs an `eps` of at least 1e-16")
    around = {
        "lr": float(group["lr"]),
        "weight_decay": group["weight_decay"],
        "decoupled": group.get("decoupled_weight_decay", type(optimizer) is optim.AdamW),
        "maximize": group["maximize"],
    }
    return own, around


def _moments(rule: _Rule, own: Json) -> list[str]:
    optional = {"amsgrad": "max_exp_avg_sq", "momentum": "momentum_buffer"}
    return [*rule.moments, *(name for option, name in optional.items() if own.get(option))]


def _params(optimizer: optim.Optimizer, named: NamedParams) -> dict[str, tuple[int, Tensor]]:
    """The optimizer's parameters by name, each with the index of its group."""
    names = {id(param): name for name, param in named}
    found = {}
    for index, group in enumerate(optimizer.param_groups):
        for param in group["params"]:
            _require(id(param) in names, f"a parameter of group {index} has no name")
            _require(param.is_floating_point(), f"`{names[id(param)]}` is {param.dtype}")
            found[names[id(param)]] = (index, param)
    return found


def _copy(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.detach().to("cpu", dtype).clone(memory_format=torch.contiguous_format)


def export_state(optimizer: optim.Optimizer, named: NamedParams, path: str | Path) -> None:
    """Writes a checkpoint for `Checkpoint::open`. `named` is `model.named_parameters()`."""
    described = [_describe(optimizer, group) for group in optimizer.param_groups]
    arrays, listings = {}, []
    for name, (index, param) in _params(optimizer, named).items():
        own, state = described[index][0], optimizer.state.get(param, {})
        arrays[f"{name}.step"] = torch.tensor(int(state.get("step", 0)))
        for moment in _moments(_rule(optimizer), own):
            values = state.get(moment)
            if values is None:
                values = torch.full(param.shape, float(own.get("initial_accumulator", 0)))
            arrays[f"{name}.{moment}"] = _copy(values, torch.float32).flatten()
        listing = {"name": name, "len": param.numel(), "group": index, "average_started": False}
        listings.append(listing)
    groups = [
        {
            "rule": own,
            "lr": around["lr"],
            "weight_decay": {"decoupled" if around["decoupled"] else "l2": around["weight_decay"]},
            "maximize": around["maximize"],
            "frozen": False,
        }
        for own, around in described
    ]
    options = {
        "check": True,
        "loss_scale": {"fixed": 1.0},
        "grad_divisor": 1.0,
        "zero_grads": False,
        "state": "f32",
        "seed": 0,
    }
    manifest = {"groups": groups, "options": options, "loss_scale": 1, "clean_steps": 0, "skips": 0}
    manifest["steps"] = max((int(arrays[f"{each['name']}.step"]) for each in listings), default=0)
    metadata = {"optimizer": json.dumps(manifest), "tensors": json.dumps(listings)}
    save_file(arrays, path, metadata | {"wgpu_optim_version": "1"})


def _torch_options(optimizer: optim.Optimizer, saved: Json) -> Json:
    """A saved group's hyper-parameters under PyTorch's names."""
    rule, own = _rule(optimizer), saved["rule"]
    _require(own["rule"] == rule.name, f"the checkpoint's rule is {own['rule']}, not {rule.name}")
    ((kind, decay),) = saved["weight_decay"].items()
    options = {theirs: own[ours] for theirs, ours in rule.options.items()}
    options |= dict.fromkeys(rule.unsupported, 0)
    options |= {"lr": saved["lr"], "weight_decay": decay, "maximize": saved["maximize"]}
    if rule is _ADAM:
        options["betas"] = (own["beta1"], own["beta2"])
        options["decoupled_weight_decay"] = kind == "decoupled"
    possible = ["decoupled"] if type(optimizer) is optim.AdamW else ["l2"]
    if type(optimizer) is optim.Adam:
        possible.append("decoupled")
    _require(not decay or kind in possible, f"{type(optimizer).__name__} has no {kind} decay")
    return options


def import_state(optimizer: optim.Optimizer, named: NamedParams, path: str | Path) -> None:
    """Loads the state and the groups' hyper-parameters from a file of `Optimizer::save`.

    Clipping, loss scaling and freezing are the training loop's in PyTorch, and are left to it.
    """
    params, loaded = _params(optimizer, named), optimizer.state_dict()
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata() or {}
        _require(metadata.get("wgpu_optim_version") == "1", f"{path} is no version 1 checkpoint")
        manifest = json.loads(metadata["optimizer"])
        _require(manifest["options"]["state"] == "f32", "restore q8 state as f32 and save it first")
        listings = {listing["name"]: listing for listing in json.loads(metadata["tensors"])}
        unmatched = sorted(listings.keys() ^ params.keys())
        _require(not unmatched, f"only one of model and checkpoint has {unmatched}")

        sources: dict[int, int] = {}
        loaded["state"] = {}
        for number, (name, (index, param)) in enumerate(params.items()):
            listing = listings[name]
            _require(listing["len"] == param.numel(), f"`{name}` has another size in {path}")
            source = sources.setdefault(index, listing["group"])
            _require(source == listing["group"], f"`{name}` is in another group in {path}")
            saved = manifest["groups"][source]
            loaded["param_groups"][index] |= _torch_options(optimizer, saved)
            loaded["state"][number] = {"step": file.get_tensor(f"{name}.step").float()} | {
                moment: file.get_tensor(f"{name}.{moment}").reshape(param.shape)
                for moment in _moments(_rule(optimizer), saved["rule"])
            }
    optimizer.load_state_dict(loaded)


class TraceRecorder:
    """Records every step of a fresh optimizer, for `wgpu-optim replay`.

    The gradients are those that `step` sees: after the loop's own unscaling and clipping.
    """

    def __init__(self, optimizer: optim.Optimizer, named: NamedParams) -> None:
        self._optimizer = optimizer
        self._params = {name: param for name, (_, param) in _params(optimizer, named).items()}
        fresh = all(state.get("step", 1) == 0 for state in optimizer.state.values() if state)
        _require(fresh, "a trace starts from an optimizer that has taken no step")
        self._options, _ = self._current()
        self._lrs: list[float] = []
        self._weights = self._snapshot()
        self._arrays = {f"param.{name}": self._exact(name, p) for name, p in self._weights.items()}
        self._hooks = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]

    def save(self, path: str | Path) -> None:
        """Writes the steps so far, with the weights that they led to, and stops recording."""
        for hook in self._hooks:
            hook.remove()
        arrays = self._arrays | {f"expect.{name}": p for name, p in self._weights.items()}
        arrays["lr"] = torch.tensor(self._lrs, dtype=torch.float64)
        metadata = {"optimizer": json.dumps(self._options), "steps": str(len(self._lrs))}
        save_file(arrays, path, metadata | {"source": f"torch {torch.__version__}"})

    def _current(self) -> tuple[Json, float]:
        first, *rest = (_describe(self._optimizer, g) for g in self._optimizer.param_groups)
        _require(all(group == first for group in rest), "a trace has one set of hyper-parameters")
        options = first[0] | first[1]
        return options, options.pop("lr")

    def _snapshot(self) -> dict[str, Tensor]:
        return {name: _copy(param) for name, param in self._params.items()}

    @staticmethod
    def _exact(name: str, tensor: Tensor) -> Tensor:
        wide = tensor.dtype in (torch.float32, torch.float64) and not tensor.is_sparse
        _require(wide, f"`{name}` must be dense f32 or f64: PyTorch rounds 16 bits differently")
        narrow = _copy(tensor, torch.float32)
        _require(narrow.isfinite().all(), f"`{name}` is not finite, which wgpu-optim would skip")
        _require(narrow.to(tensor).equal(tensor), f"`{name}` has values that f32 cannot hold")
        return narrow

    def _before_step(self, optimizer: optim.Optimizer, args: tuple[Any, ...], kwargs: Json) -> None:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        _require(closure is None, "a trace cannot record a step with a closure")
        _require(not hasattr(optimizer, "found_inf"), "record under GradScaler with fused=False")
        count = sum(len(group["params"]) for group in optimizer.param_groups)
        _require(count == len(self._params), "parameters were added during the trace")
        options, lr = self._current()
        _require(options == self._options, "only the learning rate can change during a trace")
        grads = {}
        for name, param in self._params.items():
            _require(param.cpu().equal(self._weights[name]), f"`{name}` changed between steps")
            if param.grad is not None:
                grads[f"grad.{len(self._lrs) + 1}.{name}"] = self._exact(name, param.grad)
        squares = sum(float(grad.double().square().sum()) for grad in grads.values())
        _require(squares <= 1e36, "the gradient norm is above 1e18, which wgpu-optim would skip")
        self._arrays |= grads
        self._lrs.append(lr)

    def _after_step(self, _optimizer: optim.Optimizer, _args: object, _kwargs: object) -> None:
        self._weights = self._snapshot()
