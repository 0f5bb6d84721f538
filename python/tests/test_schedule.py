"""A learning-rate scheduler survives the round trip."""

import re
from functools import partial

import pytest
import torch
from harness import ROOT, model, read, train, train_here
from torch import optim
from torch.optim import lr_scheduler
from wgpu_optim_torch import _format, export_state, import_state

LINEAR = partial(lr_scheduler.LambdaLR, lr_lambda=lambda t: 1 - t / 10)
SCHEDULERS = {
    "linear": LINEAR,
    "cosine-with-floor": partial(lr_scheduler.CosineAnnealingLR, T_max=10, eta_min=0.004),
    "one-cycle": partial(lr_scheduler.OneCycleLR, max_lr=[0.3, 0.02], total_steps=12),
    "exponential": partial(lr_scheduler.ExponentialLR, gamma=0.8),
}


def adam(params, first=0.1, second=0.01):
    weight, *rest = params.values()
    return optim.Adam([{"params": [weight], "lr": first}, {"params": rest, "lr": second}])


def rates(optimizer):
    return [float(group["lr"]) for group in optimizer.param_groups]


def exported(schedule, path, steps=5, optimizer=adam):
    params = model()
    optimizer = optimizer(params)
    scheduler = schedule(optimizer)
    train(optimizer, params, range(1, steps + 1), scheduler)
    export_state(optimizer, params.items(), path)
    return params, optimizer, scheduler


def drop_user_metadata(path):
    """As a Rust program does that calls `save` and passes on no metadata."""
    arrays, metadata = read(path)
    del arrays["checksums"]
    _format.write(path, metadata["optimizer"], metadata["tensors"], {}, arrays)


@pytest.mark.parametrize("keeps_metadata", [True, False])
@pytest.mark.parametrize("way", ["last_epoch", "stepped", "made first"])
def test_a_new_scheduler_goes_on_from_the_same_rates(way, keeps_metadata, tmp_path):
    params, _, old = exported(LINEAR, tmp_path / "state")
    train_here(tmp_path / "state", params, [])
    if not keeps_metadata:
        drop_user_metadata(tmp_path / "state")
    optimizer = adam(params, 1e-3, 1e-3)
    scheduler = LINEAR(optimizer) if way == "made first" else None
    imported = import_state(optimizer, params.items(), tmp_path / "state")
    assert rates(optimizer) == pytest.approx([0.05, 0.005])
    if way == "last_epoch":
        scheduler = LINEAR(optimizer, last_epoch=imported.steps - 1)
    elif way == "stepped":
        scheduler = LINEAR(optimizer)
        train(optimizer, params, range(5), scheduler)
    else:
        scheduler.load_state_dict(old.state_dict())
    assert rates(optimizer) == pytest.approx([0.05, 0.005])
    train(optimizer, params, [6], scheduler)
    assert rates(optimizer) == pytest.approx([0.04, 0.004])


@pytest.mark.parametrize("schedule", SCHEDULERS.values(), ids=SCHEDULERS)
def test_each_kind_of_scheduler_follows_its_unbroken_run(schedule, tmp_path):
    params, unbroken, old = exported(schedule, tmp_path / "state")
    train_here(tmp_path / "state", params, [])
    optimizer = adam(params, 1e-3, 1e-3)
    steps = import_state(optimizer, params.items(), tmp_path / "state").steps
    new = schedule(optimizer, last_epoch=steps - 1)
    for step in range(6, 9):
        assert rates(optimizer) == pytest.approx(rates(unbroken), rel=1e-12)
        assert optimizer.param_groups[0]["betas"] == unbroken.param_groups[0]["betas"]
        train(optimizer, params, [step], new)
        train(unbroken, params, [step], old)


def warm_up_then_cosine(optimizer):
    warm_up = lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3)
    cosine = lr_scheduler.CosineAnnealingLR(optimizer, 10)
    return lr_scheduler.SequentialLR(optimizer, [warm_up, cosine], [3])


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize(
    "schedule",
    [
        *SCHEDULERS.values(),
        partial(lr_scheduler.StepLR, step_size=5),
        partial(lr_scheduler.MultiStepLR, milestones=[5]),
        partial(lr_scheduler.ConstantLR, total_iters=5),
        partial(lr_scheduler.LinearLR, start_factor=0.1, total_iters=10),
        warm_up_then_cosine,
    ],
)
def test_the_manual_resumes_any_scheduler(schedule, tmp_path):
    section = (ROOT / "docs/pytorch.md").read_text().split("## Schedulers")[1]
    recipe = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    params, unbroken, old = exported(schedule, tmp_path / "state", steps=3)
    factors = []
    for step in [4, 5]:
        factors.append(rates(unbroken)[0] / unbroken.param_groups[0]["initial_lr"])
        train(unbroken, params, [step], old)
    train_here(tmp_path / "state", params, [4, 5], factors=factors)
    optimizer = adam(params)
    imported = import_state(optimizer, params.items(), tmp_path / "state")
    names = {"optimizer": optimizer, "imported": imported, "make_scheduler": schedule}
    exec(recipe, names)  # noqa: S102
    for step in range(6, 9):
        assert rates(optimizer) == pytest.approx(rates(unbroken), rel=1e-12)
        train(optimizer, params, [step], names["scheduler"])
        train(unbroken, params, [step], old)


@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_a_warm_up_that_starts_at_zero_and_ends_here_comes_back(keeps_metadata, tmp_path):
    warm_up = partial(lr_scheduler.LambdaLR, lr_lambda=lambda t: min(1, t / 2))
    params, _, _ = exported(warm_up, tmp_path / "state", steps=0)
    train_here(tmp_path / "state", params, range(1, 4), factors=[0, 0.5, 1])
    if not keeps_metadata:
        drop_user_metadata(tmp_path / "state")
    optimizer = adam(params)
    import_state(optimizer, params.items(), tmp_path / "state")
    warm_up(optimizer, last_epoch=2)
    assert rates(optimizer) == [0.1, 0.01]
    unbroken, _, _ = exported(warm_up, tmp_path / "unbroken", steps=3)
    torch.testing.assert_close(params, unbroken, rtol=1e-6, atol=1e-6)


def test_a_lowered_rate_is_never_taken_for_the_initial_one(tmp_path):
    params, unbroken, _ = exported(SCHEDULERS["cosine-with-floor"], tmp_path / "state")
    drop_user_metadata(tmp_path / "state")
    optimizer = adam(params)
    import_state(optimizer, params.items(), tmp_path / "state")
    assert rates(optimizer) == rates(unbroken)
    assert not any("initial_lr" in group for group in optimizer.param_groups)


def test_a_schedule_that_overwrote_the_rates_here_keeps_its_initial_ones(tmp_path):
    params, _, _ = exported(LINEAR, tmp_path / "state", steps=3)
    # What `set_lr_factor(1.0)` and two more steps of the schedule on the rates themselves leave.
    arrays, metadata = read(tmp_path / "state")
    del arrays["checksums"]
    manifest = metadata["optimizer"]
    manifest["options"]["lr_factor"] = 1
    for group in manifest["groups"]:
        group["lr"] /= 2
    _format.write(tmp_path / "state", manifest, metadata["tensors"], metadata["user"], arrays)
    optimizer = adam(params)
    import_state(optimizer, params.items(), tmp_path / "state")
    LINEAR(optimizer, last_epoch=4)
    assert rates(optimizer) == pytest.approx([0.05, 0.005])


def test_a_scheduled_tensor_rate_stays_a_tensor(tmp_path):
    def with_tensors(params):
        return adam(params, torch.tensor(0.1), torch.tensor(0.01))

    params, _, _ = exported(LINEAR, tmp_path / "state", 3, with_tensors)
    assert read(tmp_path / "state")[1]["optimizer"]["options"]["lr_factor"] == pytest.approx(0.7)
    optimizer = with_tensors(params)
    import_state(optimizer, params.items(), tmp_path / "state")
    LINEAR(optimizer, last_epoch=2)
    assert all(torch.is_tensor(group["lr"]) for group in optimizer.param_groups)
    assert rates(optimizer) == pytest.approx([0.07, 0.007])
