"""Time a training step on ampc and on PyTorch or PEFT, in turns, and measure its memory."""

import argparse
import copy
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
import transformers
from torch import nn

from common import AMPC, BUILD, cost_of, describe_machine, in_turns, print_row, ratios, spread
from engines import Engine
from workloads import onnx_file

RATE, WARM_UP = 1e-4, 2
POLICIES = {"fp16": "c=f16", "bf16": "c=bf16", "fp32": "f32"}
ENDLESS = ["--log=/dev/stdout", f"--steps={10**6}"]
TOLERANCES = {"fp16": 2e-2, "bf16": 5e-2, "fp32": 5e-3}  # of a loss, against PyTorch's


class SentenceClassifier(nn.Module):  # type: ignore[misc]
    """MiniLM, with a linear layer on its first token."""

    def __init__(self, layers: int = 6) -> None:
        super().__init__()
        sizes = {"hidden_size": 384, "num_hidden_layers": layers, "intermediate_size": 1536}
        dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        config = transformers.BertConfig(**sizes, **dropout)
        self.encoder = transformers.BertModel(config, add_pooling_layer=False)
        self.head = nn.Linear(384, 10)

    def forward(self, tokens: Any) -> Any:
        states = self.encoder(input_ids=tokens, attention_mask=tokens != 0).last_hidden_state
        return self.head(states[:, 0])


def mlp() -> Any:
    hidden = [nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(1024, 10))


def vit() -> Any:
    sizes = {"embed_dim": 256, "mlp_ratio": 800 / 256, "depth": 6, "num_heads": 8}
    return timm.models.VisionTransformer(img_size=32, patch_size=4, num_classes=10, **sizes)


class Work(NamedTuple):
    title: str
    module: Callable[[], Any]
    shape: tuple[int, ...]  # of a batch
    steps: int  # in a turn


WORKS = {
    "mlp": Work("MLP 784-1024-1024-10, batch 128", mlp, (128, 784), 60),
    "resnet18": Work("ResNet-18, 32 images of 64x64", timm.models.resnet18, (32, 3, 64, 64), 6),
    "minilm": Work("MiniLM-L6, 16 x 128 tokens", SentenceClassifier, (16, 128), 5),
}
VIT = Work("ViT, 6 layers of width 256 and 800, 128 images of 32x32", vit, (128, 3, 32, 32), 2)


def prepare(work: Work, folder: Path) -> Any:
    """Writes the model, with random weights, and a batch. Returns the module."""
    torch.manual_seed(0)
    module = work.module()
    is_text = isinstance(module, SentenceClassifier)
    x = torch.randint(1, 30000, work.shape) if is_text else torch.randn(work.shape)
    np.savez(folder / "data.npz", x=x.numpy(), target=np.arange(len(x)) % 10)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            (x[:2],),
            folder / "model.onnx",
            input_names=["x"],
            dynamic_axes={"x": [0]},
            opset_version=17,
            do_constant_folding=False,  # keeps batch normalisation
            dynamo=False,
        )
    return module.train()


class Turn(NamedTuple):
    losses: list[float]
    ends: list[float]  # when each step ended
    peak_bytes: int = 0

    def seconds(self) -> float:
        return float(np.median(np.diff(self.ends[WARM_UP - 1 :])))


def torch_turn(work: Work, folder: Path, module: Any, autocasts: bool = False) -> Turn:
    x, target = map(torch.from_numpy, np.load(folder / "data.npz").values())
    module = copy.deepcopy(module)
    optimizer = torch.optim.AdamW(module.parameters(), lr=RATE)
    turn = Turn([], [])
    for _ in range(work.steps):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
            loss = nn.functional.cross_entropy(module(x), target)
        loss.backward()
        optimizer.step()
        turn.losses.append(loss.item())
        turn.ends.append(time.perf_counter())
    return turn


def peak_resident_bytes(process: int) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def ampc_command(folder: Path, engine: Engine, threads: int, rows: int) -> list[str]:
    flags = {"data": folder / "data.npz", "output": folder / "out.onnx", "threads": threads}
    flags |= {"loss": "cross-entropy", "lr": RATE, "batch-size": rows, "loss-scale": 1024}
    flags |= {"policy": POLICIES[engine.dtype], "arithmetic": engine.arithmetic}
    command = [str((engine.build or BUILD) / "ampc"), "train", str(folder / "model.onnx")]
    command += [f"--{name}={value}" for name, value in flags.items() if value]
    return [*command, "--quiet", "--no-shuffle"]


def process_turn(command: list[str], steps: int) -> Turn:
    """The process logs more steps than are timed, so that it is there to be asked its size."""
    turn = Turn([], [])
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout or []:
            turn.ends.append(time.perf_counter())
            turn.losses.append(json.loads(line)["loss"])
            if len(turn.losses) == steps:
                peak = peak_resident_bytes(process.pid)
                process.kill()
                return turn._replace(peak_bytes=peak)
    sys.exit(f"this failed: {' '.join(command)}")


def ampc_turn(work: Work, folder: Path, engine: Engine, threads: int, rows: int = 0) -> Turn:
    command = ampc_command(folder, engine, threads, rows or work.shape[0])
    return process_turn([*command, *ENDLESS], work.steps)


def require_same_losses(title: str, dtype: str, turn: Turn, reference: Turn) -> None:
    error = np.abs(np.array(turn.losses) / reference.losses - 1).max()
    if not error <= TOLERANCES[dtype]:
        sys.exit(f"{title}: a loss in {dtype} is {error:.2%} from its peer's")


def time_work(work: Work, folder: Path, dtypes: list[str], threads: int, rounds: int) -> None:
    module = prepare(work, folder)
    seconds: dict[str, list[float]] = {name: [] for name in ["torch", *dtypes]}
    for _ in range(rounds):
        reference = torch_turn(work, folder, module)
        seconds["torch"].append(reference.seconds())
        for dtype in dtypes:
            turn = ampc_turn(work, folder, Engine("ampc", dtype), threads)
            require_same_losses(work.title, dtype, turn, reference)
            seconds[dtype].append(turn.seconds())
    ours = seconds.pop("fp16")
    compared = (spread(ratios(theirs, ours)) for theirs in seconds.values())
    print_row(work.title, f"{1e3 * statistics.median(ours):.1f}", *compared)


LORA_TITLE, LORA_SOURCE = "SmolLM2-135M, LoRA", "HuggingFaceTB/SmolLM2-135M-Instruct"
LORA_SHAPE, LORA_STEPS = (4, 64), 5


def lora_command(model: str, folder: Path, threads: int) -> list[str]:
    flags = {"data": folder / "data.npz", "output": folder / "out.onnx", "threads": threads}
    flags |= {"loss": "next-token", "lora": 8, "batch-size": LORA_SHAPE[0], "loss-scale": 1024}
    settings = [f"--{name}={value}" for name, value in flags.items()]
    return [str(AMPC), "train", str(onnx_file(model)), *settings, "--quiet", "--no-shuffle"]


def time_lora(folder: Path, threads: int, rounds: int) -> None:
    """PEFT starts from the adapters that ampc draws, which a step at a rate of 0 saves."""
    tokens = np.random.default_rng(0).integers(100, 40000, LORA_SHAPE)
    np.savez(folder / "data.npz", input_ids=tokens, attention_mask=np.ones_like(tokens))
    ampc, adapters = lora_command("smollm2", folder, threads), folder / "adapters"
    whole_run = cost_of(*ampc, "--lr=0", "--steps=1", f"--save-adapters={adapters}")
    script = Path(__file__).with_name("peft_steps.py")
    peer = [sys.executable, script, LORA_SOURCE, adapters, folder / "data.npz", RATE, threads]
    commands = [[*ampc, f"--lr={RATE}", *ENDLESS], list(map(str, peer))]
    ours, theirs = in_turns(commands, partial(process_turn, steps=LORA_STEPS), rounds)
    require_same_losses(LORA_TITLE, "fp16", ours[0], theirs[0])

    print(f"\n{LORA_TITLE} of rank 8, {LORA_SHAPE[0]} x {LORA_SHAPE[1]} tokens\n")
    print_row("", "ampc fp16", "PEFT fp32", "PEFT's over ampc's", is_heading=True)
    seconds = [[turn.seconds() for turn in turns] for turns in (ours, theirs)]
    medians = (f"{1e3 * statistics.median(side):.0f}" for side in seconds)
    print_row("A step, ms", *medians, spread(ratios(seconds[1], seconds[0])))
    peaks = [max(turn.peak_bytes for turn in turns) / 1e6 for turns in (ours, theirs)]
    peaks[0] = max(peaks[0], whole_run.megabytes)  # which also writes the model
    print_row("Peak resident, MB", *(f"{peak:.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}")
    losses = (f"{turns[0].losses[0]:.3f} to {turns[0].losses[-1]:.3f}" for turns in (ours, theirs))
    print_row("Loss", *losses, "")


def peak_and_activations(work: Work, folder: Path, engine: Engine, threads: int) -> tuple[int, int]:
    """In bytes. Activations are what a batch takes more than a batch of one row."""
    least, peak = (
        ampc_turn(work, folder, engine, threads, rows).peak_bytes for rows in (1, work.shape[0])
    )
    return peak, peak - least


def measure_memory(work: Work, folder: Path, threads: int) -> None:
    prepare(work, folder)
    print(f"\n{work.title}\n")
    print_row("", "Peak resident, MB", "Of that activations, MB", "fp32's over it", is_heading=True)
    activations = {}
    for dtype in reversed(POLICIES):
        peak, activations[dtype] = peak_and_activations(
            work, folder, Engine("ampc", dtype), threads
        )
        ratio = activations["fp32"] / activations[dtype]
        print_row(dtype, f"{peak / 1e6:.0f}", f"{activations[dtype] / 1e6:.0f}", f"{ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "works", nargs="*", help=f"only these of {', '.join(WORKS)}, lora and memory"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--few", action="store_true", help="ampc in fp16 alone")
    options = parser.parse_args()
    chosen = options.works or [*WORKS, "lora", "memory"]
    dtypes = ["fp16"] if options.few else list(POLICIES)
    torch.set_num_threads(options.threads)

    print(describe_machine("torch", "peft"))
    print(f"A step of AdamW on {options.threads} threads. Each peer's time over that of ampc fp16:")
    print(f"the median of {options.rounds} rounds, and their range\n")
    peers = ["torch fp32", *(f"ampc {dtype}" for dtype in dtypes[1:])]
    print_row("Work", "ampc fp16, ms", *peers, is_heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in (name for name in WORKS if name in chosen):
            time_work(WORKS[name], Path(scratch), dtypes, options.threads, options.rounds)
        if "lora" in chosen:
            time_lora(Path(scratch), options.threads, options.rounds)
        if "memory" in chosen:
            measure_memory(VIT, Path(scratch), options.threads)


if __name__ == "__main__":
    main()
