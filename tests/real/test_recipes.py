"""The recipes of docs/recipes.md as they are written, beside PyTorch on the same data."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnxruntime as ort
import peft
import pytest
import timm
import torch
import transformers
from torch import nn
from torch.nn import functional

from support import AMPC, ROOT

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def follow_recipe(title, folder):
    """Runs its blocks of code in turn, and returns the report of the last."""
    sections = (ROOT / "docs" / "recipes.md").read_text().split("\n## ")
    (section,) = (text for text in sections if text.startswith(title))
    *steps, (_, training) = re.findall(r"```(\w+)\n(.*?)\n```", section, re.DOTALL)
    options = {"cwd": folder, "env": os.environ | {"PATH": f"{AMPC.parent}:{os.environ['PATH']}"}}
    exported = ROOT / "models" / "real" / "smollm2"
    for language, code in steps:
        if code.startswith("optimum-cli") and exported.exists():  # by the same command
            (folder / "smol").symlink_to(exported)
        else:
            program = sys.executable if language == "python" else "bash"
            subprocess.run([program, "-c", code], check=True, **options)
    return json.loads(subprocess.check_output(["bash", "-c", training + " --json"], **options))


def rows_of(path):
    return {key: torch.from_numpy(array) for key, array in np.load(path).items()}


def fit(folder, optimizer, loss_of, batch_size, epochs, is_cosine=False):
    rows = rows_of(folder / "train.npz")
    count = len(next(iter(rows.values())))
    batches = [part for _ in range(epochs) for part in torch.randperm(count).split(batch_size)]
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        loss_of(**{key: array[batch] for key, array in rows.items()}).backward()
        optimizer.step()
        if is_cosine:
            schedule.step()


def assert_classifies_as_well(folder, report, model):
    rows = rows_of(folder / "test.npz")
    target = rows.pop("target")
    with torch.no_grad():
        theirs = (model.eval()(*rows.values()).argmax(1) == target).float().mean().item()
    session = ort.InferenceSession(folder / "tuned.onnx")
    (logits,) = session.run(None, {key: array.numpy() for key, array in rows.items()})
    served = functional.cross_entropy(torch.from_numpy(logits), target).item()
    ours = report["validation_accuracy"]
    print(f"accuracy: {ours:.1%}, and {theirs:.1%} in PyTorch")
    assert served == pytest.approx(report["validation_loss"], 0.02)
    assert ours > 0.8 and ours == pytest.approx(theirs, abs=0.05)  # seeds differ by 0.03


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_resnet18_with_a_new_head(tmp_path):
    report = follow_recipe("ResNet-18", tmp_path)
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=10)

    def loss_of(image, target):
        return functional.cross_entropy(model(image), target)

    fit(tmp_path, torch.optim.AdamW(model.train().parameters(), 2e-3), loss_of, 32, 3, True)
    assert_classifies_as_well(tmp_path, report, model)


class SentenceClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.encoder = transformers.AutoModel.from_pretrained(name)
        self.classifier = nn.Linear(384, 4)

    def forward(self, input_ids, token_type_ids, attention_mask):
        states = self.encoder(input_ids, attention_mask, token_type_ids).last_hidden_state
        mask = attention_mask[..., None]
        return self.classifier((states * mask).sum(1) / mask.sum(1))


def test_minilm_as_a_classifier_of_sentences(tmp_path):
    report = follow_recipe("MiniLM", tmp_path)
    model = SentenceClassifier().eval()  # the export has no dropout
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]

    def loss_of(target, **inputs):
        return functional.cross_entropy(model(**inputs), target)

    fit(tmp_path, torch.optim.AdamW(groups, 1e-4), loss_of, 16, 3)
    assert_classifies_as_well(tmp_path, report, model)


def test_smollm2_with_lora(tmp_path):
    report = follow_recipe("SmolLM2", tmp_path)
    ids = rows_of(tmp_path / "test.npz")["input_ids"]

    def base():
        return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)

    @torch.no_grad()
    def validated(model):
        return model(ids, labels=ids).loss.item()

    model = peft.get_peft_model(
        base(), peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
    )
    before = validated(model)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3)
    fit(tmp_path, optimizer, lambda input_ids: model(input_ids, labels=input_ids).loss, 4, 1)
    ours, theirs = report["validation_loss"], validated(model)
    print(f"validation loss: from {before:.3f} to {ours:.3f}, and to {theirs:.3f} with PEFT")
    assert before - ours == pytest.approx(before - theirs, 0.1) and ours < 0.8 * before

    loaded = peft.PeftModel.from_pretrained(base(), tmp_path / "adapters")
    assert validated(loaded) == pytest.approx(ours, 2e-3)
    session = ort.InferenceSession(tmp_path / "tuned.onnx")
    feeds = {i.name: np.zeros((len(ids), 3, 0, 64), np.float32) for i in session.get_inputs()}
    feeds |= {"input_ids": ids.numpy(), "attention_mask": np.ones_like(ids)}
    feeds["position_ids"] = feeds["attention_mask"].cumsum(1) - 1
    logits = torch.from_numpy(session.run(["logits"], feeds)[0])
    served = functional.cross_entropy(logits[:, :-1].transpose(1, 2), ids[:, 1:]).item()
    assert served == pytest.approx(ours, 2e-3)
