"""Recorded runs replay."""

import json
import subprocess

import pytest
import torch
from harness import OPTIMIZERS, built, each_optimizer, grouped, model, run, train
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import optim
from wgpu_optim_torch import TraceRecorder


def record(optimizer, params, path):
    recorder = TraceRecorder(optimizer, params.items())
    train(optimizer, params, range(1, 9), optim.lr_scheduler.ExponentialLR(optimizer, 0.9))
    recorder.save(path)


def assert_replays(path, steps):
    report = run("wgpu-optim", "replay", "--json", path)
    assert (report["passed"], report["steps"]) == (True, steps)


@each_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_run_with_groups_replays(make, dtype, tmp_path):
    params = model(dtype)
    record(grouped(make, params), params, tmp_path / "trace")
    assert_replays(tmp_path / "trace", 8)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_run_with_one_group_replays(dtype, tmp_path):
    params = {name: (param.detach() / 3).requires_grad_() for name, param in model(dtype).items()}
    record(OPTIMIZERS["adam"](params.values(), eps=1e-3), params, tmp_path / "trace")
    assert_replays(tmp_path / "trace", 8)


def test_a_bf16_trace_with_a_wrong_option_fails(tmp_path):
    params, path = model(torch.bfloat16), tmp_path / "trace"
    record(grouped(optim.AdamW, params), params, path)
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    metadata["optimizer"] = metadata["optimizer"].replace('"beta1": 0.9', '"beta1": 0.8')
    save_file(load_file(path), tmp_path / "wrong", metadata)
    command = [built("wgpu-optim"), "replay", "--json", tmp_path / "wrong"]
    printed = subprocess.run(command, check=False, stdout=subprocess.PIPE).stdout
    assert not json.loads(printed)["passed"]


def test_steps_with_a_closure_replay(tmp_path):
    def closure():
        optimizer.zero_grad()
        loss = sum(param.sin().sum() for param in params.values())
        loss.backward()
        return loss

    params = model()
    optimizer = optim.Adam(params.values(), lr=0.1)
    recorder = TraceRecorder(optimizer, params.items())
    assert optimizer.step(closure) > optimizer.step(closure=closure)
    recorder.save(tmp_path / "trace")
    assert_replays(tmp_path / "trace", 2)


@pytest.mark.parametrize("fused", [False, True])
def test_a_run_under_grad_scaler_replays_without_its_skipped_step(fused, tmp_path):
    params, scaler = model(), torch.amp.GradScaler("cpu")
    optimizer = optim.Adam(params.values(), lr=0.1, weight_decay=0.1, fused=fused)
    recorder = TraceRecorder(optimizer, params.items())
    for factor in [1, torch.inf, 1, 1]:
        optimizer.zero_grad()
        scaler.scale(factor * sum(param.sin().sum() for param in params.values())).backward()
        scaler.step(optimizer)
        scaler.update()
    recorder.save(tmp_path / "trace")
    assert_replays(tmp_path / "trace", 3)


def test_sparse_gradients_replay(tmp_path):
    table = torch.nn.Embedding(5, 3, sparse=True)
    optimizer = optim.Adagrad(table.parameters(), lr=0.1)
    recorder = TraceRecorder(optimizer, table.named_parameters())
    for rows in [[0, 3, 3], [1, 3]]:
        optimizer.zero_grad()
        table(torch.tensor(rows)).square().sum().backward()
        optimizer.step()
    recorder.save(tmp_path / "trace")
    assert_replays(tmp_path / "trace", 2)


def test_what_a_trace_cannot_express_is_refused():
    params = model()
    optimizer = optim.Adam(params.values())
    TraceRecorder(optimizer, params.items())
    train(optimizer, params, [1])
    with pytest.raises(ValueError, match="taken no step"):
        TraceRecorder(optimizer, params.items())
    params["layer.bias"].grad.fill_(5e18)
    with pytest.raises(ValueError, match="above 1e18"):
        optimizer.step()
    params["layer.bias"].grad.fill_(torch.nan)
    with pytest.raises(ValueError, match="not finite"):
        optimizer.step()
    params["layer.bias"].data += 1
    with pytest.raises(ValueError, match="changed between steps"):
        optimizer.step()
    optimizer.param_groups[0]["eps"] = 1.0
    with pytest.raises(ValueError, match="only the learning rate"):
        optimizer.step()
    optimizer.add_param_group({"params": [torch.ones(1)]})
    with pytest.raises(ValueError, match="were added"):
        optimizer.step()
