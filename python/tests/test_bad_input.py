"""What cannot convert is refused with its cause, and nothing is lost."""

import copy
from functools import partial

import pytest
import torch
from harness import assert_same, grouped, model, read, states, train
from safetensors.torch import save_file
from torch import optim
from wgpu_optim_torch import TraceRecorder, _files, _format, export_state, import_state


@pytest.fixture
def saved(tmp_path):
    params = model()
    optimizer = grouped(partial(optim.Adam, weight_decay=0.1), params)
    train(optimizer, params, [5])
    export_state(optimizer, params.items(), tmp_path / "state", weights=True)
    return tmp_path / "state"


def assert_refused(path, words, params=None, make=None):
    params = params or model()
    optimizer = make(params) if make else grouped(optim.Adam, params)
    train(optimizer, params, [6])
    before = copy.deepcopy((params, states(optimizer), optimizer.state_dict()["param_groups"]))
    with pytest.raises(ValueError, match=words):
        import_state(optimizer, params.items(), path, weights=True)
    assert_same((params, states(optimizer)), before[:2])
    assert optimizer.state_dict()["param_groups"] == before[2]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (optim.Rprop, "no rule for Rprop"),
        (partial(optim.Adam, eps=0), "at least 1e-16"),
        (partial(optim.RMSprop, alpha=1), r"`rho` is 1.0, .* in \[0, 1\)"),
        (partial(optim.SGD, lr=float("inf")), "`lr` is inf"),
    ],
)
def test_what_has_no_rule_is_refused(make, words, tmp_path):
    params = model()
    with pytest.raises(ValueError, match=words):
        export_state(make(params.values()), params.items(), tmp_path / "state")
    with pytest.raises(ValueError, match=words):
        TraceRecorder(make(params.values()), params.items())


def test_an_export_that_fails_leaves_the_old_file(saved, monkeypatch):
    def fill_the_disk(_arrays, path, _metadata):
        path.write_bytes(b"half")
        raise OSError("no space left")

    params, old = model(), saved.read_bytes()
    optimizer = optim.Adam(params.values())
    with pytest.raises(ValueError, match="`clip_norm` is 0"):
        export_state(optimizer, params.items(), saved, clip_norm=0)
    with pytest.raises(ValueError, match="has no name"):
        export_state(optimizer, [], saved)
    with pytest.raises(ValueError, match="named_parameters"):
        export_state(optimizer, params.values(), saved)
    with pytest.raises(ValueError, match="not a regular file"):
        export_state(optimizer, params.items(), saved.parent)
    monkeypatch.setattr(_files, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="no space left"):
        export_state(optimizer, params.items(), saved)
    params["gain"].grad = torch.tensor(torch.nan)
    optimizer.step()
    with pytest.raises(ValueError, match="`exp_avg` of `gain` has a value that is not finite"):
        export_state(optimizer, params.items(), saved)
    assert saved.read_bytes() == old
    assert list(saved.parent.iterdir()) == [saved]


def test_another_rule_or_grouping_is_refused(saved):
    assert_refused(saved, "rule is adam, not adadelta", make=partial(grouped, optim.Adadelta))
    assert_refused(saved, "AdamW has no l2 decay", make=partial(grouped, optim.AdamW))
    assert_refused(saved, "need two groups", make=lambda params: optim.Adam(params.values()))


@pytest.mark.parametrize("shape", [(7, 3, 2), (41,)])
def test_another_shape_is_refused(shape, saved):
    params = model() | {"layer.weight": torch.ones(shape)}
    assert_refused(saved, r"`layer.weight` has the shape \[2, 3, 7\]", params)


def test_every_damaged_array_is_found(saved):
    whole, (arrays, _) = saved.read_bytes(), read(saved)
    for key in ("layer.weight.exp_avg", "layer.bias.exp_avg_sq", "gain.model-weights", "checksums"):
        damaged = bytearray(whole)
        damaged[whole.index(arrays[key].numpy().tobytes())] ^= 1
        saved.write_bytes(damaged)
        assert_refused(saved, "it is damaged")
    saved.write_bytes(whole.replace(b"0.999", b"0.998"))
    assert_refused(saved, "metadata does not match its checksum")


def test_a_file_that_is_no_whole_checkpoint_is_refused(saved):
    whole = saved.read_bytes()
    saved.write_bytes(whole[:-9])
    assert_refused(saved, str(saved))
    saved.write_bytes(whole.replace(b'version":"2"', b'version":"3"'))
    assert_refused(saved, "format version is 3")
    save_file({"w": torch.ones(1)}, saved)
    assert_refused(saved, "not a checkpoint")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda _, listings: listings[0].update(column_lr=[2] * 21), "column rates"),
        (lambda _, listings: listings[0].update(group=9), "metadata is not valid"),
        (lambda arrays, _: arrays.pop("gain.model-weights"), "no weights for `gain`"),
        (lambda arrays, _: arrays["gain.exp_avg_sq"].fill_(-1), "negative or NaN"),
        (lambda arrays, _: arrays["gain.step"].fill_(-1), "`gain.step` is -1"),
    ],
)
def test_contents_that_pytorch_cannot_take_are_refused(edit, words, saved):
    arrays, metadata = read(saved)
    del arrays["checksums"]
    edit(arrays, metadata["tensors"])
    _format.write(saved, metadata["optimizer"], metadata["tensors"], {}, arrays)
    assert_refused(saved, words)


def test_state_that_overflows_f16_is_refused(tmp_path):
    wide, narrow = torch.ones(1), torch.ones(1, dtype=torch.float16)
    wide.grad = torch.tensor([1e5])
    optimizer = optim.Adam([wide])
    optimizer.step()
    export_state(optimizer, [("w", wide)], tmp_path / "state")
    with pytest.raises(ValueError, match=r"exp_avg_sq` has a value that torch\.float16 cannot"):
        import_state(optim.Adam([narrow]), [("w", narrow)], tmp_path / "state")
