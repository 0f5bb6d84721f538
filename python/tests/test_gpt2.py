"""The round trip on a real model, with tied weights, two groups, warm-up and clipping."""

import torch
from harness import run
from safetensors.torch import save_file
from torch import optim
from transformers import AutoModelForCausalLM, AutoTokenizer
from wgpu_optim_torch import export_state, import_state

NAME = "distilbert/distilgpt2"
TEXTS = [
    "An optimizer keeps two averages for every weight.",
    "The river froze early that year, and the boats stayed in.",
    "Please close the door when you leave the kitchen.",
    "A checkpoint lets a long run stop and go on.",
]
CLIP = 1.0


def warm_up(step):
    return (step + 1) / 10


def fresh():
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    assert model.lm_head.weight is model.transformer.wte.weight
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0, "lr": 2e-3},
    ]
    return model, optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.95), fused=True)


def backward(model, tokens):
    model.zero_grad()
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    return loss.item()


def step(model, optimizer, scheduler):
    # In f32, PyTorch's norm of 38 million embedding gradients on a CPU is off in the fifth digit.
    norms = [torch.linalg.vector_norm(p.grad, dtype=torch.float64) for p in model.parameters()]
    norm = torch.stack(norms).norm()
    assert norm > CLIP
    torch.nn.utils.clip_grads_with_norm_(model.parameters(), CLIP, norm.float())
    optimizer.step()
    scheduler.step()


def assert_agree(run, unbroken):
    """Within a thousandth of the least step, which is 1e-4. State is within f32 rounding."""
    for (name, got), expected in zip(
        run[0].named_parameters(), unbroken[0].parameters(), strict=True
    ):
        assert torch.allclose(got, expected, rtol=1e-6, atol=1e-7), name
        for key, values in unbroken[1].state[expected].items():
            assert (run[1].state[got][key] - values).abs().max() <= 1e-5 * values.abs().max(), name


def test_distilgpt2_is_exported_continued_here_and_imported(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    batches = [tokenizer(text, return_tensors="pt").input_ids for text in TEXTS]
    model, optimizer = fresh()
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, warm_up)
    backward(model, batches[0])
    step(model, optimizer, scheduler)
    state = tmp_path / "state"
    export_state(optimizer, model.named_parameters(), state, weights=True, clip_norm=CLIP)

    # The unbroken run goes on, and gives its unclipped gradients to the Rust side.
    steps = {"lr_factor": torch.tensor([warm_up(1), warm_up(2)], dtype=torch.float64)}
    for number in (1, 2):
        backward(model, batches[number])
        steps |= {f"grad.{number}.{name}": p.grad.clone() for name, p in model.named_parameters()}
        step(model, optimizer, scheduler)
    save_file(steps, tmp_path / "steps")
    del steps
    run("examples/resume", state, tmp_path / "steps")

    resumed, successor = fresh()
    imported = import_state(successor, resumed.named_parameters(), state, weights=True)
    new_scheduler = optim.lr_scheduler.LambdaLR(successor, warm_up, last_epoch=imported.steps - 1)
    assert new_scheduler.get_last_lr() == scheduler.get_last_lr() == [4e-4, 8e-4]
    assert resumed.lm_head.weight is resumed.transformer.wte.weight
    assert_agree((resumed, successor), (model, optimizer))

    # Both take the same gradients, because Adam magnifies the noise in those that are nearly zero.
    backward(model, batches[3])
    for own, other in zip(resumed.parameters(), model.parameters(), strict=True):
        own.grad = other.grad.clone()
    step(model, optimizer, scheduler)
    step(resumed, successor, new_scheduler)
    assert_agree((resumed, successor), (model, optimizer))
