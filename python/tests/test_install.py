"""The package installs outside the checkout, and the manual's round trip runs on it."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import torch
from harness import ROOT, run
from safetensors.torch import save_file

CHECKS = """
import importlib.resources, sys, wgpu_optim_torch
assert wgpu_optim_torch.__file__.startswith(sys.prefix)
assert importlib.resources.files("wgpu_optim_torch").joinpath("py.typed").is_file()
assert imported.steps == 6
assert [int(state["step"]) for state in optimizer.state.values()] == [6, 6]
assert abs(optimizer.param_groups[0]["lr"] - 0.04) < 1e-12
"""


def call(*command, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=environment, check=True)


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, cwd=folder)
    (built,) = folder.glob("wgpu_optim_torch-*.whl")
    return built


def git_url(folder):
    """A repository with the whole working tree, so that uncommitted changes are tested too."""
    repository = folder / "repository.git"
    call("git", "init", "--quiet", "--bare", repository, cwd=folder)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    call(*git, "add", "--all", cwd=ROOT)
    call(*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message=Test", cwd=ROOT)
    return f"git+{repository.as_uri()}"


def fresh_python(prefix):
    """A new environment that borrows this one's packages, so that torch is not downloaded again."""
    venv.create(prefix, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": prefix, "platbase": prefix})
    borrowed = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    Path(paths["purelib"], "borrowed.pth").write_text("\n".join(borrowed))
    return Path(paths["scripts"], "python")


def files(package):
    return {path.name: path.read_bytes() for path in package.iterdir() if path.is_file()}


def test_a_git_url_installs_the_whole_package(tmp_path):
    install = ["install", "--quiet", "--no-deps", "--target", tmp_path / "site", git_url(tmp_path)]
    call(sys.executable, "-m", "pip", *install, cwd=tmp_path)
    assert files(tmp_path / "site/wgpu_optim_torch") == files(ROOT / "python/wgpu_optim_torch")


def test_the_documented_round_trip_works_from_a_wheel(tmp_path):
    python = fresh_python(tmp_path / "environment")
    call(python, "-m", "pip", "install", "--quiet", wheel(tmp_path), cwd=tmp_path)
    section = (ROOT / "docs/pytorch.md").read_text().split("## Round trip")[1].split("\n## ")[0]
    setup, out, back = re.findall(r"```python\n(.*?)```", section, re.DOTALL)

    call(python, "-c", setup + out, cwd=tmp_path)
    gradients = {"grad.1.weight": torch.ones(2, 4), "grad.1.bias": torch.ones(2)}
    save_file(gradients, tmp_path / "steps")
    run("examples/resume", tmp_path / "run.safetensors", tmp_path / "steps")
    call(python, "-c", setup + back + CHECKS, cwd=tmp_path)
