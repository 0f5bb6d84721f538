"""A small model, and the Rust programs that continue and replay its runs."""

import json
import subprocess
from functools import cache, partial
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import optim

ROOT = Path(__file__).parents[2]
OPTIMIZERS = {
    "adam": partial(optim.Adam, lr=0.05, betas=(0.8, 0.95), weight_decay=0.01),
    "adamw-amsgrad": partial(optim.AdamW, lr=0.05, amsgrad=True, weight_decay=0.1),
    "nadam": partial(
        optim.NAdam, lr=0.05, momentum_decay=0.1, weight_decay=0.1, decoupled_weight_decay=True
    ),
    "radam": partial(optim.RAdam, lr=0.05, betas=(0.8, 0.9), weight_decay=0.01),
    "adamax": partial(optim.Adamax, lr=0.05, betas=(0.7, 0.9), eps=1e-3),
    "adafactor": partial(
        optim.Adafactor, lr=0.05, beta2_decay=-0.6, eps=(None, 1e-2), d=1.1, weight_decay=0.1
    ),
    "adadelta": partial(optim.Adadelta, lr=0.7, rho=0.8, maximize=True),
    "rmsprop": partial(optim.RMSprop, alpha=0.9),
    "rmsprop-momentum": partial(optim.RMSprop, alpha=0.9, momentum=0.5),
    "rmsprop-centered": partial(optim.RMSprop, alpha=0.9, centered=True, momentum=0.5),
    "adagrad": partial(optim.Adagrad, lr=0.1, initial_accumulator_value=0.2, lr_decay=0.1),
    "sgd": partial(optim.SGD, lr=0.1, weight_decay=0.1),
    "nesterov": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True),
    "dampening": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.3),
}
each_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


@cache
def built(program):
    # With the example, the binary shares its build of wgpu and that of `cargo test`.
    build = ["cargo", "build", "--locked", "--bins", "--example", "resume"]
    subprocess.run(build, cwd=ROOT, check=True)
    return ROOT / "target/debug" / program


def run(program, *args):
    """What the program prints as JSON, if anything."""
    done = subprocess.run([built(program), *args], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout or "null")


def model(dtype=torch.float32):
    torch.manual_seed(0)
    shapes = {"layer.weight": (2, 3, 7), "layer.bias": (7,), "gain": ()}
    return {name: torch.randn(shape).to(dtype).requires_grad_() for name, shape in shapes.items()}


def grouped(make, params):
    weight, *rest = params.values()
    return make([{"params": [weight]}, {"params": rest, "lr": 0.02, "weight_decay": 0}])


def gradients(params, step):
    """The bias has none in step 2, so the step counts differ. The gain has none before step 5."""
    torch.manual_seed(step)
    grads = {name: torch.randn(p.shape).to(p.dtype) for name, p in params.items()}
    absent = {"layer.bias": step == 2, "gain": step < 5}
    return {name: grad for name, grad in grads.items() if not absent.get(name)}


def train(optimizer, params, steps, scheduler=None):
    for step in steps:
        grads = gradients(params, step)
        for name, param in params.items():
            param.grad = grads.get(name)
        optimizer.step()
        if scheduler:
            scheduler.step()


def train_here(state, params, steps, state_format="f32", factors=None):
    """Takes the steps in wgpu-optim, which saves over `state`."""
    arrays = {f"param.{name}": param.detach() for name, param in params.items()}
    for number, step in enumerate(steps, 1):
        arrays |= {f"grad.{number}.{name}": g for name, g in gradients(params, step).items()}
    if factors:
        arrays["lr_factor"] = torch.tensor(factors, dtype=torch.float64)
    save_file(arrays, state.with_name("steps"))
    run("examples/resume", state, state.with_name("steps"), state_format)
    arrays = read(state)[0]
    for name, param in params.items():
        param.data = arrays[f"{name}.model-weights"].reshape(param.shape)


def read(path):
    """A file's arrays, and its metadata parsed as JSON."""
    with safe_open(path, "pt") as file:
        metadata = {key: json.loads(text) for key, text in file.metadata().items()}
    return {key: array.clone() for key, array in load_file(path).items()}, metadata


def states(optimizer):
    return optimizer.state_dict()["state"]


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
