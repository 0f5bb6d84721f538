"""Runs cross between PyTorch and wgpu-optim unchanged. `scripts/test python` builds what they call."""

import json
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import optim
from wgpu_optim_torch import TraceRecorder, export_state, import_state

ROOT = Path(__file__).parent.parent
OPTIMIZERS = {
    "adam": partial(optim.Adam, lr=0.05, betas=(0.8, 0.95), weight_decay=0.01),
    "adamw-amsgrad": partial(optim.AdamW, lr=0.05, amsgrad=True, weight_decay=0.1),
    "adadelta": partial(optim.Adadelta, lr=0.7, rho=0.8, maximize=True),
    "rmsprop": partial(optim.RMSprop, alpha=0.9),
    "adagrad": partial(optim.Adagrad, lr=0.1, initial_accumulator_value=0.2),
    "nesterov": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True),
}
each_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


@cache
def built(program):
    # With the examples, the binary shares their build of wgpu and that of `cargo test`.
    subprocess.run(["cargo", "build", "--locked", "--bins", "--examples"], cwd=ROOT, check=True)
    return ROOT / "target/debug" / program


def run(program, *args):
    command = [built(program), *args]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def model(dtype=torch.float32):
    torch.manual_seed(0)
    shapes = {"layer.weight": (5, 7), "layer.bias": (7,)}
    return {name: torch.randn(shape).to(dtype).requires_grad_() for name, shape in shapes.items()}


def gradients(params, step):
    """The bias has none in step 2, so the step counts differ."""
    torch.manual_seed(step)
    grads = {name: torch.randn(p.shape).to(p.dtype) for name, p in params.items()}
    return {name: g for name, g in grads.items() if (step, name) != (2, "layer.bias")}


def train(optimizer, params, steps):
    for step in steps:
        grads = gradients(params, step)
        for name, param in params.items():
            param.grad = grads.get(name)
        optimizer.step()


def train_here(state, params, steps):
    arrays = {f"param.{name}": param.detach() for name, param in params.items()}
    for number, step in enumerate(steps, 1):
        arrays |= {f"grad.{number}.{name}": g for name, g in gradients(params, step).items()}
    save_file(arrays, state.with_name("steps"))
    weights = run("examples/resume", state, state.with_name("steps"))
    for name, param in params.items():
        param.data = torch.tensor(weights[name]).reshape(param.shape)


def grouped(make, params):
    weight, bias = params.values()
    return make([{"params": [weight]}, {"params": [bias], "lr": 0.02, "weight_decay": 0}])


def assert_as_unbroken(make, params):
    unbroken = model()
    train(grouped(make, unbroken), unbroken, range(1, 9))
    torch.testing.assert_close(params, unbroken, rtol=1e-6, atol=1e-6)


@each_optimizer
def test_a_pytorch_run_continues_here(make, tmp_path):
    params = model()
    optimizer = grouped(make, params)
    train(optimizer, params, range(1, 5))
    export_state(optimizer, params.items(), tmp_path / "state")
    train_here(tmp_path / "state", params, range(5, 9))
    assert_as_unbroken(make, params)


@each_optimizer
def test_our_run_continues_in_pytorch(make, tmp_path):
    params = model()
    export_state(grouped(make, params), params.items(), tmp_path / "state")
    train_here(tmp_path / "state", params, range(1, 5))
    with_defaults = grouped(make.func, params)
    import_state(with_defaults, params.items(), tmp_path / "state")
    train(with_defaults, params, range(5, 9))
    assert_as_unbroken(make, params)


@each_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_recorded_trace_replays(make, dtype, tmp_path):
    params = model(dtype)
    optimizer = make(params.values())
    recorder = TraceRecorder(optimizer, params.items())
    for step in range(1, 9):
        train(optimizer, params, [step])
        optimizer.param_groups[0]["lr"] *= 0.9
    recorder.save(tmp_path / "trace")
    report = run("wgpu-optim", "replay", "--json", tmp_path / "trace")
    assert (report["passed"], report["steps"]) == (True, 8)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (optim.Adamax, "no rule for Adamax"),
        (partial(optim.Adam, eps=0), "at least 1e-16"),
        (partial(optim.RMSprop, centered=True), "centered"),
        (partial(optim.SGD, momentum=0.9, dampening=0.1), "dampening"),
        (partial(optim.Adagrad, lr_decay=0.1), "lr_decay"),
    ],
)
def test_what_has_no_rule_is_refused(make, words, tmp_path):
    params = model()
    with pytest.raises(ValueError, match=words):
        export_state(make(params.values()), params.items(), tmp_path / "state")
    with pytest.raises(ValueError, match=words):
        TraceRecorder(make(params.values()), params.items())


def test_what_a_trace_cannot_express_is_refused():
    params, narrow = model(), model(torch.bfloat16)
    with pytest.raises(ValueError, match="one set of hyper-parameters"):
        TraceRecorder(grouped(optim.Adam, params), params.items())
    with pytest.raises(ValueError, match="f32 or f64"):
        TraceRecorder(optim.Adam(narrow.values()), narrow.items())

    optimizer = optim.Adam(params.values())
    TraceRecorder(optimizer, params.items())
    train(optimizer, params, [1])
    with pytest.raises(ValueError, match="taken no step"):
        TraceRecorder(optimizer, params.items())
    with pytest.raises(ValueError, match="closure"):
        optimizer.step(lambda: 0.0)
    params["layer.bias"].grad.fill_(5e18)
    with pytest.raises(ValueError, match="above 1e18"):
        optimizer.step()
    params["layer.bias"].data += 1
    with pytest.raises(ValueError, match="changed between steps"):
        optimizer.step()
    optimizer.param_groups[0]["eps"] = 1.0
    with pytest.raises(ValueError, match="only the learning rate"):
        optimizer.step()


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path):
    params, path = model(), tmp_path / "state"
    export_state(optim.Adam(params.values(), weight_decay=0.1), params.items(), path)
    for make, words in [(optim.Adadelta, "rule is adam"), (optim.AdamW, "no l2 decay")]:
        with pytest.raises(ValueError, match=words):
            import_state(make(params.values()), params.items(), path)
    with pytest.raises(ValueError, match="q8"):
        fixture = ROOT / "tests/fixtures/checkpoint-1-q8.safetensors"
        import_state(optim.Adam(params.values()), params.items(), fixture)
    del params["layer.bias"]
    with pytest.raises(ValueError, match=r"layer\.bias"):
        import_state(optim.Adam(params.values()), params.items(), path)


def test_the_peer_benchmark_prints_a_ratio_for_each_peer():
    binary = built("wgpu-optim")
    options = ["--binary", binary, "--size", "4096", "--only", "flat", "--json"]
    command = [sys.executable, ROOT / "benches/peers.py", *options]
    rows = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["rows"]
    assert {"fused Adam", "foreach AdaDelta"} <= {row["peer"] for row in rows}
    assert all(row["speedup"] == row["peer_ms"] / row["our_ms"] for row in rows)
