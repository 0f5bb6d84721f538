"""The state that each rule keeps for a tensor. Its names are the same on both sides."""

from dataclasses import dataclass
from typing import Literal

from torch import Size, Tensor

from ._common import Json, require

Code = Literal["square", "signed", "ratio"]


@dataclass(frozen=True)
class Moment:
    name: str
    shape: Size
    """Its shape in PyTorch. A checkpoint has it flat."""
    signed: bool = False
    code: Code | None = None
    """How `q8` state holds it. None if it stays in f32."""
    initial: float = 0.0

    def check(self, tensor: str, values: Tensor) -> None:
        """Refuses values that would spoil every later step, as wgpu-optim does."""
        valid = values.isfinite() if self.signed else values >= 0
        flaw = "not finite" if self.signed else "negative or NaN"
        require(valid.all(), f"`{self.name}` of `{tensor}` has a value that is {flaw}")


def moments(rule: Json, shape: Size) -> list[Moment]:
    """A tensor's moments. Those with a code are in the order of their scales in `q8`."""

    def square(name: str, initial: float = 0.0) -> Moment:
        return Moment(name, shape, code="square", initial=initial)

    mean = Moment("exp_avg", shape, signed=True, code="ratio")
    buffers = [Moment("momentum_buffer", shape, True, "signed")] if rule.get("momentum") else []
    match rule["rule"]:
        case "adam" if rule["amsgrad"]:
            return [mean, square("exp_avg_sq"), Moment("max_exp_avg_sq", shape)]
        case "adam" | "radam":
            return [mean, square("exp_avg_sq")]
        case "nadam":
            return [mean, square("exp_avg_sq"), Moment("mu_product", Size(), initial=1.0)]
        case "adamax":
            return [Moment("exp_avg", shape, True, "signed"), Moment("exp_inf", shape)]
        case "adadelta":
            return [square("square_avg"), square("acc_delta")]
        case "adafactor" if len(shape) > 1:
            rows, columns = Size([*shape[:-1], 1]), Size([*shape[:-2], 1, shape[-1]])
            return [Moment("row_var", rows), Moment("col_var", columns)]
        case "adafactor":
            return [Moment("variance", shape)]
        case "adagrad":
            return [square("sum", rule["initial_accumulator"])]
        case "rmsprop" if rule.get("centered"):
            return [Moment("square_avg", shape), Moment("grad_avg", shape, signed=True), *buffers]
        case "rmsprop":
            return [square("square_avg"), *buffers]
        case "sgd":
            return buffers
        case other:
            raise ValueError(f"PyTorch has no rule {other}")


def step_count(state: Json) -> int:
    """The steps that a parameter has taken. SGD keeps no count, only whether it has begun."""
    return int(state.get("step", state.get("momentum_buffer") is not None))
