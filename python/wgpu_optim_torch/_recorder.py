"""Records a PyTorch run as a trace."""

import inspect
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, optim

from ._common import Json, NamedParams, StrPath, require
from ._files import on_host, replace_file, weights_dtype
from ._moments import step_count
from ._names import Param, Rename, name_params
from ._rules import Group, from_torch, to_torch

_MAX_NORM = 1e18


class TraceRecorder:
    """Records every step of a fresh optimizer, for `wgpu-optim replay`.

    The gradients are those that `step` sees: after the loop's own unscaling and clipping.
    `rename` gives the name in the trace for each name in `named`.
    """

    def __init__(
        self, optimizer: optim.Optimizer, named: NamedParams, *, rename: Rename | None = None
    ) -> None:
        self._optimizer = optimizer
        self._groups = [from_torch(optimizer, group) for group in optimizer.param_groups]
        self._params = name_params(optimizer, named, rename)
        fresh = not any(step_count(state) for state in optimizer.state.values())
        require(fresh, "a trace starts from an optimizer that has taken no step")
        self._start = {
            p: on_host(p.tensor, weights_dtype(p.tensor), copy=True) for p in self._params
        }
        for param, values in self._start.items():
            require(not values.isnan().any(), f"`{param.name}` has a NaN")
        self._weights = self._snapshot()
        self._steps: list[tuple[list[float], dict[Param, Tensor]]] = []
        """Each step's learning rates and gradients."""
        self._hooks = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]

    def save(self, path: StrPath) -> None:
        """Writes the steps so far, with the weights that they led to, and stops recording."""
        arrays = {f"param.{param.name}": values for param, values in self._start.items()}
        arrays |= {f"expect.{param.name}": self._expected(param) for param in self._params}
        for number, (_, grads) in enumerate(self._steps, 1):
            arrays |= {f"grad.{number}.{param.name}": grad for param, grad in grads.items()}
        rates = torch.tensor([rates for rates, _ in self._steps], dtype=torch.float64, device="cpu")
        arrays["lr"] = rates.reshape(len(self._steps), len(self._groups)).squeeze(1)
        described = [self._describe(index, group) for index, group in enumerate(self._groups)]
        metadata = {
            "optimizer": json.dumps(described if len(described) > 1 else described[0]),
            "steps": str(len(self._steps)),
            "source": f"torch {torch.__version__}",
        }
        replace_file(path, arrays, metadata)
        for hook in self._hooks:
            hook.remove()

    def _describe(self, index: int, group: Group) -> Json:
        options = group.rule | {
            "weight_decay": group.weight_decay,
            "decoupled": group.decoupled,
            "maximize": group.maximize,
        }
        if len(self._groups) > 1:
            options["tensors"] = [param.name for param in self._params if param.group == index]
        return options

    def _expected(self, param: Param) -> Tensor:
        """The final weights. Unless they are f32, PyTorch takes the recorded steps again in f64:
        in 16 bits it rounds its state and loses small updates, and f64 inputs have been rounded.
        """
        if param.tensor.dtype == torch.float32:
            return self._weights[param]
        kind: Callable[..., optim.Optimizer] = type(self._optimizer)
        options = to_torch(type(self._optimizer), self._groups[param.group])
        accepted = inspect.signature(kind).parameters
        weights = self._start[param].double()
        twin = kind([weights], **{key: options[key] for key in options if key in accepted})
        for rates, grads in self._steps:
            if param in grads:
                twin.param_groups[0]["lr"] = rates[param.group]
                weights.grad = grads[param].double()
                twin.step()
        return weights

    def _snapshot(self) -> dict[Param, Tensor]:
        return {p: on_host(p.tensor, p.tensor.dtype, copy=True) for p in self._params}

    def _gradient(self, param: Param, grad: Tensor) -> Tensor:
        # `GradScaler` leaves the unscaling to a fused optimizer.
        scale = getattr(self._optimizer, "grad_scale", None)
        if scale is not None:
            grad = grad.float() / float(scale)
        values = on_host(grad, grad.dtype if grad.element_size() == 2 else torch.float32, copy=True)
        problem = f"the gradient of `{param.name}` is not finite, which wgpu-optim would skip"
        require(values.isfinite().all(), problem)
        return values

    def _record(self) -> None:
        optimizer = self._optimizer
        if getattr(optimizer, "found_inf", False):
            return
        sizes = [len(group["params"]) for group in optimizer.param_groups]
        same = (len(sizes), sum(sizes)) == (len(self._groups), len(self._params))
        require(same, "parameters were added during the trace")
        groups = [from_torch(optimizer, group) for group in optimizer.param_groups]
        for now, first in zip(groups, self._groups, strict=True):
            same = replace(now, lr=first.lr) == first
            require(same, "only the learning rate can change during a trace")
        grads = {}
        for param, weights in self._weights.items():
            require(param.tensor.cpu().equal(weights), f"`{param.name}` changed between steps")
            if param.tensor.grad is not None:
                grads[param] = self._gradient(param, param.tensor.grad)
        norm = sum(float(grad.double().square().sum()) for grad in grads.values()) ** 0.5
        require(norm <= _MAX_NORM, "the gradient norm is above 1e18, which wgpu-optim would skip")
        self._steps.append(([group.lr for group in groups], grads))

    def _before_step(
        self, _optimizer: optim.Optimizer, args: tuple[Any, ...], kwargs: Json
    ) -> tuple[tuple[Any, ...], Json] | None:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure is None:
            self._record()
            return None

        def recording_closure() -> object:
            loss = closure()
            self._record()
            return loss

        return args[:1], kwargs | {"closure": recording_closure}

    def _after_step(self, _optimizer: optim.Optimizer, _args: object, _kwargs: object) -> None:
        self._weights = self._snapshot()
