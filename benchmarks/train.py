"""Time a training step on ampc and on PyTorch, in turns, and measure the memory for activations."""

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
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
import transformers
from torch import nn

from common import BUILD, describe_machine, print_row, ratios, spread
from engines import Engine

RATE, WARM_UP = 1e-4, 2
POLICIES = {"fp16": "c=f16", "bf16": "c=bf16", "fp32": "f32"}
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


def ampc_turn(work: Work, folder: Path, engine: Engine, threads: int, rows: int = 0) -> Turn:
    """The process is given more steps than are timed, so that it is there to be asked its size."""
    command = ampc_command(folder, engine, threads, rows or work.shape[0])
    command += ["--log=/dev/stdout", f"--steps={10**6}"]
    turn = Turn([], [])
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout or []:
            turn.ends.append(time.perf_counter())
            turn.losses.append(json.loads(line)["loss"])
            if len(turn.losses) == work.steps:
                peak = peak_resident_bytes(process.pid)
                process.kill()
                return turn._replace(peak_bytes=peak)
    sys.exit(f"{work.title}: ampc failed")


def require_same_losses(work: Work, dtype: str, turn: Turn, reference: Turn) -> None:
    error = np.abs(np.array(turn.losses) / reference.losses - 1).max()
    if not error <= TOLERANCES[dtype]:
        sys.exit(f"{work.title}: a loss in {dtype} is {error:.2%} from its peer's")


def time_work(work: Work, folder: Path, dtypes: list[str], threads: int, rounds: int) -> None:
    module = prepare(work, folder)
    seconds: dict[str, list[float]] = {name: [] for name in ["torch", *dtypes]}
    for _ in range(rounds):
        reference = torch_turn(work, folder, module)
        seconds["torch"].append(reference.seconds())
        for dtype in dtypes:
            turn = ampc_turn(work, folder, Engine("ampc", dtype), threads)
            require_same_losses(work, dtype, turn, reference)
            seconds[dtype].append(turn.seconds())
    ours = seconds.pop("fp16")
    compared = (spread(ratios(theirs, ours)) for theirs in seconds.values())
    print_row(work.title, f"{1e3 * statistics.median(ours):.1f}", *compared)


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
    parser.add_argument("works", nargs="*", help=f"only these of {', '.join(WORKS)} and memory")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--few", action="store_true", help="ampc in fp16 alone")
    options = parser.parse_args()
    chosen = options.works or [*WORKS, "memory"]
    dtypes = ["fp16"] if options.few else list(POLICIES)
    torch.set_num_threads(options.threads)

    print(describe_machine("torch"))
    print(f"A step of AdamW on {options.threads} threads. Each peer's time over that of ampc fp16:")
    print(f"the median of {options.rounds} rounds, and their range\n")
    peers = ["torch fp32", *(f"ampc {dtype}" for dtype in dtypes[1:])]
    print_row("Work", "ampc fp16, ms", *peers, is_heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in (name for name in WORKS if name in chosen):
            time_work(WORKS[name], Path(scratch), dtypes, options.threads, options.rounds)
        if "memory" in chosen:
            measure_memory(VIT, Path(scratch), options.threads)


if __name__ == "__main__":
    main()
