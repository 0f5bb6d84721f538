"""An export replaces its file as the library's `save` does."""

import multiprocessing
import os
import stat

from harness import model, read
from torch import optim
from wgpu_optim_torch import _files, export_state


def export(path, **metadata):
    params = model()
    export_state(optim.Adam(params.values()), params.items(), path, metadata=metadata)


def test_equal_state_gives_equal_bytes(tmp_path):
    contents = set()
    for _ in range(8):
        export(tmp_path / "state", note='é "\n')
        contents.add((tmp_path / "state").read_bytes())
    assert len(contents) == 1
    assert read(tmp_path / "state")[1]["user"] == {"note": 'é "\n'}


def test_a_link_is_followed_and_its_target_keeps_its_mode(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o640)
    link.symlink_to(target)
    export(link, epoch=1)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert read(target)[1]["user"] == {"epoch": "1"}


def export_and_die(path):
    os.fsync = lambda _: os._exit(1)
    export(path, epoch=2)


def test_the_next_export_removes_what_a_killed_one_left(tmp_path):
    path = tmp_path / "state"
    export(path, epoch=1)
    child = multiprocessing.get_context("fork").Process(target=export_and_die, args=[path])
    child.start()
    child.join()
    assert len(list(tmp_path.iterdir())) == 2
    assert read(path)[1]["user"] == {"epoch": "1"}
    export(path, epoch=3)
    assert list(tmp_path.iterdir()) == [path]


def test_an_export_leaves_one_in_progress_alone(tmp_path, monkeypatch):
    def export_meanwhile(_file):
        monkeypatch.undo()
        export(tmp_path / "state", rank=1)

    monkeypatch.setattr(_files, "_sort_metadata", export_meanwhile)
    export(tmp_path / "state", rank=0)
    assert read(tmp_path / "state")[1]["user"] == {"rank": "0"}
