"""Fine-tuning pretrained models beside PyTorch, which needs models/requirements.txt."""

import json
import subprocess

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from onnx import numpy_helper

from support import ROOT, ampc
from training_runs import read_log

REAL = ROOT / "models" / "real"
STEPS, BATCH_SIZE = 50, 8


def assert_follows_pytorch(path, folder, data, model, rate, logits_of):
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    np.savez(folder / "data.npz", **data)
    expected = []
    for step in range(STEPS):
        first = step * BATCH_SIZE % len(data["target"])
        batch = {
            key: torch.from_numpy(rows[first : first + BATCH_SIZE]) for key, rows in data.items()
        }
        target = batch.pop("target")
        loss = torch.nn.functional.cross_entropy(logits_of(batch), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    assert np.mean(expected[-10:]) < 0.9 * np.mean(expected[:10])

    flags = ["--lr", rate, "--steps", STEPS, "--batch-size", BATCH_SIZE, "--no-shuffle"]
    flags += ["--data", folder / "data.npz", "--loss", "cross-entropy", "--log", folder / "log"]
    for policy in ("f32", "c=f16"):
        # A skipped step would put the curve a step behind PyTorch's.
        precision = ["--policy", policy, "--loss-scale", 1024]
        ampc(
            "train",
            path,
            *flags,
            *precision,
            "-o",
            folder / "out.onnx",
            timeout=3000,
        )
        losses = np.array([step["loss"] for step in read_log(folder / "log")])
        worst = np.abs(losses / expected - 1).max()
        print(f"{policy}: {losses[0]:.3f} to {losses[-1]:.3f}, within {worst:.3%}")
        assert worst < 0.02


def test_resnet18(tmp_path):
    """Which quarter of which photograph is a crop from?

    The steps are small. With large ones on so few rows, PyTorch's own curve moves by a tenth when
    its inputs move by 1e-6.
    """
    rng, side = np.random.default_rng(0), 112
    sample = onnx.load_tensor(REAL / "resnet18" / "test_data_set_0" / "input_0.pb")
    photographs, corners = numpy_helper.to_array(sample), rng.integers(0, side, (40, 2))
    crops = [photographs[i % 2, :, y : y + side, x : x + side] for i, (y, x) in enumerate(corners)]
    labels = np.arange(40) % 2 * 4 + corners // (side // 2) @ [2, 1]
    exported = onnx.load(REAL / "resnet18" / "model.onnx")
    for dim in exported.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_value = side
    del exported.graph.value_info[:]
    onnx.save(exported, tmp_path / "resnet18.onnx")

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).train()
    data = {"pixel_values": np.stack(crops), "target": labels}
    assert_follows_pytorch(
        tmp_path / "resnet18.onnx",
        tmp_path,
        data,
        model,
        1e-5,
        lambda batch: model(batch["pixel_values"]),
    )


def test_minilm(tmp_path):
    """Each token's 384 features are taken for the scores of as many classes."""
    rng = np.random.default_rng(0)
    ids = rng.integers(2000, 2200, (80, 24))
    mask = (np.arange(24) < rng.integers(8, 25, (80, 1))).astype(np.int64)
    data = {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": 0 * ids}
    data["target"] = np.where(mask, ids % 16, -100)
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    assert_follows_pytorch(
        REAL / "minilm" / "model.onnx",
        tmp_path,
        data,
        model,
        5e-5,
        lambda batch: model(**batch).last_hidden_state.transpose(1, 2),
    )


def test_fashion_mnist():
    accuracies = []
    for policy in ("c=f16", "f32"):
        command = [ROOT / "tools" / "fashion-mnist", "--policy", policy, "--json"]
        accuracies.append(json.loads(subprocess.check_output(command))["validation_accuracy"])
    print(f"Fashion-MNIST: {accuracies[0]:.2%} in fp16, {accuracies[1]:.2%} in fp32")
    assert accuracies[0] >= 0.9 and accuracies[0] == pytest.approx(accuracies[1], abs=0.005)
