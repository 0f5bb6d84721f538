"""Parameters find their state under wrappers, ties and other names."""

import pytest
import torch
from harness import assert_same, model, read, states, train
from torch import nn, optim
from wgpu_optim_torch import export_state, import_state, unwrapped


def trained():
    params = model()
    optimizer = optim.Adam(params.values())
    train(optimizer, params, [5])
    return params, optimizer


def prefixed(prefix, params):
    return ((prefix + name, param) for name, param in params.items())


PREFIXES = ["", "_orig_mod.", "module.", "_orig_mod.module.", "module._orig_mod."]


@pytest.mark.parametrize("saved", PREFIXES)
@pytest.mark.parametrize("loaded", PREFIXES)
def test_wrappers_on_either_side_are_disregarded(saved, loaded, tmp_path):
    params, optimizer = trained()
    export_state(optimizer, prefixed(saved, params), tmp_path / "state")
    successor = optim.Adam(params.values())
    import_state(successor, prefixed(loaded, params), tmp_path / "state")
    assert_same(states(successor), states(optimizer))


def test_real_wrappers_export_under_plain_names(tmp_path):
    wrapped = nn.DataParallel(nn.Sequential(torch.compile(nn.Linear(2, 2), backend="eager")))
    optimizer = optim.Adam(wrapped.parameters())
    export_state(optimizer, wrapped.named_parameters(), tmp_path / "state", rename=unwrapped)
    listings = read(tmp_path / "state")[1]["tensors"]
    assert [listing["name"] for listing in listings] == ["0.weight", "0.bias"]


def test_exact_names_come_first_and_ambiguous_ones_are_refused(tmp_path):
    params = {"w": torch.zeros(2), "module.w": torch.ones(2)}
    optimizer = optim.Adam(params.values())
    export_state(optimizer, params.items(), tmp_path / "state", weights=True)
    params["w"] += 5
    import_state(optimizer, params.items(), tmp_path / "state", weights=True)
    assert [param.tolist() for param in params.values()] == [[0, 0], [1, 1]]
    with pytest.raises(ValueError, match="could be any of"):
        import_state(optimizer, prefixed("_orig_mod.", params), tmp_path / "state")
    with pytest.raises(ValueError, match="two parameters `w`"):
        export_state(optimizer, params.items(), tmp_path / "state", rename=unwrapped)


def test_other_names_load_through_rename(tmp_path):
    params, optimizer = trained()
    export_state(optimizer, prefixed("encoder.", params), tmp_path / "state")
    successor = optim.Adam(params.values())
    with pytest.raises(ValueError, match=r"lacks `gain`.*`rename`"):
        import_state(successor, params.items(), tmp_path / "state")
    import_state(successor, params.items(), tmp_path / "state", rename="encoder.{}".format)
    assert_same(states(successor), states(optimizer))


def test_a_tied_weight_loads_under_either_name(tmp_path):
    params, optimizer = trained()
    tied = [*params.items(), ("head.weight", params["layer.weight"])]
    export_state(optimizer, reversed(tied), tmp_path / "state")
    assert "head.weight.step" in read(tmp_path / "state")[0]
    successor = optim.Adam(params.values())
    import_state(successor, tied, tmp_path / "state")
    assert_same(states(successor), states(optimizer))


def test_extra_tensors_are_left_out_only_when_asked(tmp_path):
    params, optimizer = trained()
    export_state(optimizer, params.items(), tmp_path / "state")
    part = optim.Adam([params["layer.bias"]])
    with pytest.raises(ValueError, match=r"optimizer lacks `gain`, `layer\.weight`"):
        import_state(part, params.items(), tmp_path / "state")
    import_state(part, params.items(), tmp_path / "state", ignore_extra=True)
    assert_same(states(part)[0], states(optimizer)[1])
