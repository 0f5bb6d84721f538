"""A run of any rule crosses between PyTorch and wgpu-optim unchanged."""

import shutil

import torch
from harness import assert_same, each_optimizer, grouped, model, states, train, train_here
from wgpu_optim_torch import export_state, import_state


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
    assert import_state(with_defaults, params.items(), tmp_path / "state").steps == 4
    train(with_defaults, params, range(5, 9))
    assert_as_unbroken(make, params)


@each_optimizer
def test_q8_state_imports_with_the_bits_that_the_library_decodes(make, tmp_path):
    params, q8, f32 = model(), tmp_path / "q8", tmp_path / "f32"
    export_state(grouped(make, params), params.items(), q8)
    train_here(q8, params, range(1, 7), "q8")
    shutil.copy(q8, f32)
    train_here(f32, params, [], "f32")
    from_q8, from_f32 = grouped(make, params), grouped(make, params)
    import_state(from_q8, params.items(), q8)
    import_state(from_f32, params.items(), f32)
    assert_same(states(from_q8), states(from_f32))
    moments = [values for state in states(from_q8).values() for values in state.values()]
    assert all(values.any() for values in moments)
