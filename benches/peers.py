"""Times PyTorch and Optax beside `wgpu-optim bench`, on the same workloads and the same card.

With no CUDA the peers run on the CPU, and the ratios say nothing about GPUs.
"""

import argparse
import importlib.util
import itertools
import json
import math
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
Step = Callable[[], object]
Shapes = list[tuple[int, ...]]
COMPACT = "--weights bf16 --grads bf16 --state q8"
SELECTED = 0.1
"""The share of a table's rows that a sparse step has gradients for."""


def torch_step(
    make: Callable[..., torch.optim.Optimizer],
    shapes: Shapes,
    dtype: torch.dtype = torch.float32,
    *,
    guarded: bool = False,
    compiled: bool = False,
) -> Step:
    """With `guarded`, the step of mixed-precision training: unscale, check, clip, update."""
    params = [
        torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True) for shape in shapes
    ]
    for param in params:
        param.grad = torch.randn_like(param)
    optimizer = make(params)
    if not guarded:
        return torch.compile(optimizer.step) if compiled else optimizer.step
    # The gradients are reused, and any other scale would shrink them to zeros.
    scaler = torch.amp.GradScaler(DEVICE, init_scale=1.0, growth_interval=1 << 30)
    scaler.scale(torch.zeros((), device=DEVICE))

    def step() -> None:
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        scaler.step(optimizer)
        scaler.update()

    return step


def sparse_adam_step(shapes: Shapes) -> Step:
    """The gradient is coalesced beforehand, since our list has no repeated rows either."""
    ((rows, columns),) = shapes
    table = torch.randn(rows, columns, device=DEVICE, requires_grad=True)
    indices = torch.randperm(rows, device=DEVICE)[: round(rows * SELECTED)]
    values = torch.randn(len(indices), columns, device=DEVICE)
    gradient = torch.sparse_coo_tensor(indices[None], values, table.shape, check_invariants=True)
    table.grad = gradient.coalesce()
    step: Step = torch.optim.SparseAdam([table]).step
    return step


def optax_step(rule: str, shapes: Shapes) -> Step:
    os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"  # or JAX keeps most of the card
    import jax
    import optax

    if CUDA and jax.default_backend() == "cpu":
        raise SystemExit("JAX does not see the card: install its CUDA build, or uninstall optax")
    optimizer = getattr(optax, rule)(1e-3)
    keys = [jax.random.key(0), jax.random.key(1)]
    params, grads = ([jax.random.normal(key, shape) for shape in shapes] for key in keys)
    carried = (params, optimizer.init(params))

    def update(carried: tuple[Any, Any], grads: Any) -> tuple[Any, Any]:
        updates, state = optimizer.update(grads, carried[1], carried[0])
        return optax.apply_updates(carried[0], updates), state

    in_place = jax.jit(update, donate_argnums=0)

    def step() -> None:
        nonlocal carried
        carried = jax.block_until_ready(in_place(carried, grads))

    return step


@dataclass(frozen=True)
class Match:
    peer: str
    make: Callable[[Shapes], Step]
    ours: str
    """The options of `wgpu-optim bench` for the same step."""
    target: float | None = None
    """The speedup that we aim for on a GPU, on one large tensor."""
    small_target: float | None = None
    """The same on many small tensors."""
    other_ways: tuple[Callable[[Shapes], Step], ...] = ()
    """More implementations of the peer. The fastest counts."""


def unfused(kind: Callable[..., torch.optim.Optimizer]) -> Match:
    """For a rule that PyTorch has no fused kernel for: its foreach and its per-tensor step."""
    foreach, loop = (partial(torch_step, partial(kind, foreach=way)) for way in (True, False))
    ours = f"--rule {kind.__name__.lower()} --unchecked"
    return Match(f"fastest {kind.__name__}", foreach, ours, target=2.5, other_ways=(loop,))


def matches(*, compiled: bool) -> list[Match]:
    fused = partial(torch_step, partial(torch.optim.Adam, fused=True))
    foreach = partial(torch_step, partial(torch.optim.Adam, foreach=True))
    adadelta = partial(torch_step, partial(torch.optim.Adadelta, foreach=True))
    bare, guarded = "--rule adam --unchecked", "--rule adam --clip --loss-scale"
    found = [
        Match("fused Adam", fused, bare, target=1.0, small_target=2.0),
        Match("fused Adam", fused, "--rule adam"),
        Match("fused Adam", fused, f"{bare} {COMPACT}", target=2.0),
        Match("foreach Adam", foreach, bare),
        Match("foreach AdaDelta", adadelta, "--rule adadelta --unchecked", target=3.0),
        Match("foreach AdaDelta", adadelta, "--rule adadelta"),
        Match(
            "fused bf16 Adam", partial(fused, dtype=torch.bfloat16), f"{bare} {COMPACT}", target=1.2
        ),
        Match("scaler, clip, fused Adam", partial(fused, guarded=True), guarded, target=1.4),
        Match("scaler, clip, fused Adam", partial(fused, guarded=True), f"{guarded} {COMPACT}"),
        *map(unfused, [torch.optim.NAdam, torch.optim.RAdam, torch.optim.Adamax]),
    ]
    if compiled:
        found += [
            Match("compiled Adam", partial(foreach, compiled=True), bare),
            Match(
                "compiled AdaDelta", partial(adadelta, compiled=True), "--rule adadelta --unchecked"
            ),
        ]
    if compiled and importlib.util.find_spec("optax"):
        found += [
            Match(f"jitted Optax {rule}", partial(optax_step, rule), f"--rule {rule} --unchecked")
            for rule in ["adam", "yogi"]
        ]
    return found


def workloads(size: int, *, compiled: bool) -> dict[str, tuple[Shapes, list[Match]]]:
    """At 2^28, the matrix is 2^14 square and the table has 2^20 rows."""
    side = 1 << (size.bit_length() - 1) // 2
    listed = f"--rule adam --selected {SELECTED} --selection list"
    sparse = Match("SparseAdam", sparse_adam_step, listed, target=3.0)
    return {
        "flat": ([(size,)], matches(compiled=compiled)),
        "small": ([(4096,)] * 1000, matches(compiled=False)),
        "matrix": ([(size // side, side)], [unfused(torch.optim.Adafactor)]),
        "rows": ([(max(size >> 8, 10), 59)], [sparse]),
    }


def median_ms(step: Step) -> float:
    """From the call to completion, as `wall_ms` is for our steps."""
    times: list[float] = []
    while len(times) < 12 or (len(times) < 200 and sum(times[3:]) < 1.0):
        start = time.perf_counter()
        step()
        if CUDA:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:])


def bench(program: list[str], options: str, shapes: Shapes) -> dict[str, Any]:
    command = [*program, "bench", "--json", *options.split()]
    command += ["--size", str(sum(map(math.prod, shapes))), "--tensors", str(len(shapes))]
    if len(shapes[0]) > 1:
        command += ["--columns", str(shapes[0][1])]
    if CUDA:
        command += ["--adapter", torch.cuda.get_device_name()]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    row: dict[str, Any] = json.loads(printed)[0]
    return row


def compare(
    program: list[str], match: Match, shapes: Shapes, target: float | None
) -> dict[str, Any]:
    peer_ms = min(median_ms(make(shapes)) for make in (match.make, *match.other_ways))
    torch.cuda.empty_cache()
    ours = bench(program, match.ours, shapes)
    return {
        "shape": " x ".join(map(str, (len(shapes), *shapes[0]))),
        "peer": match.peer,
        "ours": match.ours,
        "adapter": ours["adapter"] + (" (software)" if ours["software"] else ""),
        "peer_ms": peer_ms,
        "our_ms": ours["wall_ms"],
        "speedup": peer_ms / ours["wall_ms"],
        "target": target,
        "of_ceiling": ours["ceiling_ms"] / ours["median_ms"],
    }


def compare_all(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    program = [str(args.binary), *(["--tuning", args.tuning] if args.tuning else [])]
    for name, (shapes, pairs) in workloads(args.size, compiled=args.compiled).items():
        for match in pairs:
            target = match.small_target if name == "small" else match.target
            if (not args.only or name in args.only) and (target or not args.targets):
                yield compare(program, match, shapes, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).parent.parent / "target/release/wgpu-optim"
    parser.add_argument("--binary", type=Path, default=built)
    parser.add_argument(
        "--size",
        type=int,
        default=1 << (28 if CUDA else 24),
        help="of the flat tensor and the matrix; the table has a row for every 256 of it",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=["flat", "matrix", "rows", "small"],
        help="one vector, one matrix, a tenth of a table's rows, or 1,000 tensors of 4,096",
    )
    parser.add_argument(
        "--compiled", action="store_true", help="add torch.compile and Optax, on the flat tensor"
    )
    parser.add_argument("--targets", action="store_true", help="only the pairs that have a target")
    parser.add_argument("--tuning", help="passed to `wgpu-optim bench`")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if not args.binary.exists():
        parser.error(f"{args.binary} is missing: run `cargo build --release`")

    rows = compare_all(args)
    first = next(rows)
    where = torch.cuda.get_device_name() if CUDA else "the CPU, since there is no CUDA"
    heading = f"PyTorch {torch.__version__} on {where}; wgpu-optim on {first['adapter']}"
    if args.json:
        print(json.dumps({"setup": heading, "rows": [first, *rows]}, indent=2))
        return
    print(f"{heading}\nmedians from call to completion\n")
    print(
        f"{'shape':17} {'peer':25} {'peer ms':>9} {'our ms':>9} {'speedup':>8} {'target':>6} "
        f"{'of ceiling':>10}  our step"
    )
    line = (
        "{shape:17} {peer:25} {peer_ms:9.3f} {our_ms:9.3f} {speedup:8.2f} {aim:>6} "
        "{of_ceiling:10.0%}  {ours}"
    )
    # Each as it comes, so that a run that is cut short still leaves its rows.
    for row in itertools.chain([first], rows):
        print(line.format(**row, aim=row["target"] or ""), flush=True)


if __name__ == "__main__":
    main()
