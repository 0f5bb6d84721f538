"""PyTorch's side of a round trip: `export` takes steps 1 and 2, and `import` takes step 5."""

import sys

import torch
from wgpu_optim_torch import export_state, import_state


def start() -> tuple[torch.Tensor, torch.optim.AdamW]:
    weights = torch.nn.Parameter(torch.ones(2, 3))
    return weights, torch.optim.AdamW([weights], lr=0.1, betas=(0.8, 0.9), weight_decay=0.5)


def train(weights: torch.Tensor, optimizer: torch.optim.AdamW, steps: range) -> None:
    for step in steps:
        weights.grad = torch.arange(6.0).add(step).sin().reshape(2, 3)
        optimizer.step()


command, path = sys.argv[1:]
weights, optimizer = start()
if command == "export":
    train(weights, optimizer, range(1, 3))
    export_state(optimizer, [("w", weights)], path, weights=True)
else:
    imported = import_state(optimizer, [("w", weights)], path, weights=True)
    assert imported.steps == 4, imported
    train(weights, optimizer, range(5, 6))
    unbroken = start()
    train(*unbroken, range(1, 6))
    torch.testing.assert_close(weights, unbroken[0], rtol=0, atol=1e-6)
