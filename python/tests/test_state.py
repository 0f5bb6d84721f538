"""Imported state is the optimizer's own, in the form that its kernels expect."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from harness import (
    ROOT,
    assert_same,
    each_optimizer,
    grouped,
    model,
    read,
    states,
    train,
    train_here,
)
from safetensors.torch import save_file
from torch import optim
from wgpu_optim_torch import export_state, import_state


def test_channels_last_state_stays_with_its_elements(tmp_path):
    param = torch.ones(1, 2, 1, 2).to(memory_format=torch.channels_last).requires_grad_()
    param.grad = torch.empty_like(param).copy_(torch.tensor([1, 1, -1, -1]).view(1, 2, 1, 2))
    optimizer = optim.Adam([param], lr=0.1, fused=True)
    optimizer.step()
    export_state(optimizer, [("w", param)], tmp_path / "state")
    import_state(optimizer, [("w", param)], tmp_path / "state")
    optimizer.step()
    assert param.flatten().tolist() == pytest.approx([0.8, 0.8, 1.2, 1.2])


@pytest.mark.parametrize(
    "make", [partial(optim.AdamW, amsgrad=True), partial(optim.SGD, momentum=0.9), optim.Adagrad]
)
def test_state_moves_between_memory_formats(make, tmp_path):
    torch.manual_seed(0)
    plain, grad = torch.randn(2, 3, 4), torch.randn(2, 3, 4)
    permuted = torch.empty(4, 2, 3).permute(1, 2, 0).copy_(plain)
    plain.grad, permuted.grad = grad, torch.empty_like(permuted).copy_(grad)
    runs = [(make([param], lr=0.1, fused=True), [("w", param)]) for param in (plain, permuted)]
    for source, target in (runs, runs[::-1]):
        source[0].step()
        export_state(*source, tmp_path / "state", weights=True)
        import_state(*target, tmp_path / "state", weights=True)
        source[0].step()
        target[0].step()
        torch.testing.assert_close(permuted, plain, rtol=1e-6, atol=1e-6)


def test_state_does_not_follow_its_file(tmp_path):
    def stepped(gradient, path):
        param = torch.ones(1, requires_grad=True)
        param.grad = torch.tensor([gradient])
        optimizer = optim.Adam([param], lr=0.1)
        optimizer.step()
        export_state(optimizer, [("w", param)], path)
        return optimizer, param

    optimizer, param = stepped(1.0, tmp_path / "state")
    stepped(-7.0, tmp_path / "other")
    import_state(optimizer, [("w", param)], tmp_path / "state")
    optimizer.step()
    shutil.copyfile(tmp_path / "other", tmp_path / "state")
    assert optimizer.state[param]["exp_avg"].item() == pytest.approx(0.19)


@each_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_run_that_goes_out_and_back_keeps_its_bits(make, dtype, tmp_path):
    params, resumed = model(dtype), model(dtype)
    optimizer, successor = grouped(make, params), grouped(make.func, resumed)
    train(optimizer, params, range(1, 4))
    export_state(optimizer, params.items(), tmp_path / "state", weights=True, metadata={"epoch": 3})
    imported = import_state(successor, resumed.items(), tmp_path / "state", weights=True)
    assert imported.metadata == {"epoch": "3"}
    train(optimizer, params, range(4, 7))
    train(successor, resumed, range(4, 7))
    assert_same(resumed, params)


def test_numpy_numbers_make_the_round_trip(tmp_path):
    params = model()
    optimizer = optim.Adam(
        params.values(), lr=np.float32(0.5), weight_decay=np.float32(0.01), amsgrad=np.True_
    )
    export_state(optimizer, params.items(), tmp_path / "state", steps=np.int64(3))
    train_here(tmp_path / "state", params, [1])
    successor = optim.Adam(params.values())
    assert import_state(successor, params.items(), tmp_path / "state").steps == 4
    group = successor.param_groups[0]
    assert (group["lr"], group["weight_decay"], group["amsgrad"]) == (0.5, np.float32(0.01), True)


def test_options_that_are_tensors_come_back_as_tensors(tmp_path):
    def adam(lr, *betas):
        return optim.Adam(params.values(), torch.tensor(lr), tuple(map(torch.tensor, betas)))

    params = model()
    export_state(adam(0.1, 0.5, 0.75), params.items(), tmp_path / "state")
    train_here(tmp_path / "state", params, [1])
    successor = adam(1.0, 0.9, 0.9)
    import_state(successor, params.items(), tmp_path / "state")
    group = successor.param_groups[0]
    assert_same([group["lr"], *group["betas"]], [torch.tensor(x) for x in (0.1, 0.5, 0.75)])


def test_sparse_momentum_and_empty_parameters_export(tmp_path):
    params = {"table": torch.ones(3, 2), "empty": torch.ones(0, 2)}
    params["table"].grad = torch.tensor([[0.0, 0], [1, 2], [0, 0]]).to_sparse(1)
    optimizer = optim.SGD(params.values(), momentum=0.9)
    optimizer.step()
    export_state(optimizer, params.items(), tmp_path / "state")
    train_here(tmp_path / "state", params, [])
    import_state(optimizer, params.items(), tmp_path / "state")
    assert states(optimizer)[0]["momentum_buffer"].tolist() == [[0, 0], [1, 2], [0, 0]]


def test_sparse_adam_exports_through_adam(tmp_path):
    params = {"table": torch.ones(3, 2)}
    params["table"].grad = torch.tensor([[0.0, 0], [1, 2], [0, 0]]).to_sparse(1)
    sparse_adam, adam = optim.SparseAdam(params.values()), optim.Adam(params.values())
    sparse_adam.step()
    adam.state.update(sparse_adam.state)
    export_state(adam, params.items(), tmp_path / "state")
    arrays, _ = read(tmp_path / "state")
    assert arrays["table.step"] == 1
    assert arrays["table.exp_avg"].tolist() == pytest.approx([0, 0, 0.1, 0.2, 0, 0])


@pytest.mark.parametrize("state_format", ["f32", "q8"])
def test_version_1_files_import_as_the_library_reads_them(state_format, tmp_path):
    params = {"weight": torch.ones(4, 5), "bias": torch.ones(3)}
    old = ROOT / f"tests/fixtures/checkpoint-1-{state_format}.safetensors"
    new = shutil.copy(old, tmp_path / "state")
    train_here(new, params, [])
    from_old, from_new = grouped(optim.AdamW, params), grouped(optim.AdamW, params)
    import_state(from_old, params.items(), old)
    import_state(from_new, params.items(), new)
    assert_same(states(from_old), states(from_new))
    assert states(from_old)[0]["exp_avg"].any()
    assert [(g["lr"], g["betas"]) for g in from_old.param_groups] == [
        (0.001, (0.5, 0.75)),
        (0.25, (0.5, 0.75)),
    ]


def test_version_1_sgd_has_no_dampening_and_pads_its_scale(tmp_path):
    params, path = {"w": torch.ones(2)}, tmp_path / "state"
    group = '{"rule": {"rule": "sgd", "momentum": 0.5, "nesterov": false}, "lr": 1, '
    group += '"weight_decay": {"l2": 0}, "maximize": false}'
    metadata = {
        "wgpu_optim_version": "1",
        "optimizer": f'{{"groups": [{group}], "options": {{"state": "q8"}}, "steps": 1}}',
        "tensors": '[{"name": "w", "len": 2, "group": 0}]',
    }
    # With a base of 0 and a shift of 23, a code is the exponent of an f32.
    arrays = {
        "w.step": torch.tensor(1),
        "w.momentum_buffer": torch.tensor([[127, 128 + 126] + [0] * 14], dtype=torch.uint8),
        "w.scales": torch.tensor([[7, 0]], dtype=torch.uint16),
    }
    save_file(arrays, path, metadata)
    optimizer = optim.SGD(params.values(), dampening=0.5)
    import_state(optimizer, params.items(), path)
    assert states(optimizer)[0]["momentum_buffer"].tolist() == [1.0, -0.5]
    assert optimizer.param_groups[0]["dampening"] == 0


def test_exports_are_version_2_with_shapes(tmp_path):
    params = model()
    export_state(optim.Adam(params.values()), params.items(), tmp_path / "state", clip_norm=2)
    _, metadata = read(tmp_path / "state")
    assert metadata["wgpu_optim_version"] == 2
    assert metadata["optimizer"]["options"]["clip"] == {"norm": 2}
    assert [listing["shape"] for listing in metadata["tensors"]] == [[2, 3, 7], [7], []]
