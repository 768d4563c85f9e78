"""Small networks as both of PyTorch's exporters write them, trained beside PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from support import ampc
from training_runs import read_log

STEPS, ROWS, CLASSES = 8, 6, 8


class UNet(nn.Module):
    """As many classes as rows and columns, so the labels fit two axes."""

    def __init__(self):
        super().__init__()
        first = nn.Conv2d(3, 16, 3, padding=1, padding_mode="reflect")
        self.top = nn.Sequential(first, nn.GroupNorm(4, 16), nn.SiLU())
        self.down = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Conv2d(16, 16, 3, padding=2, dilation=2, groups=4),
            nn.InstanceNorm2d(16, affine=True),
            nn.PReLU(16),
        )
        self.up = nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.head = nn.Conv2d(44, CLASSES, 1)

    def forward(self, x):
        top = self.top(x)
        low = self.down(top)
        smooth = functional.interpolate(low, scale_factor=2, mode="bilinear")
        parts = [top * self.gate(low), self.up(low), smooth, functional.pixel_shuffle(low, 2)]
        return self.head(torch.cat(parts, 1))


class Decoder(nn.Module):
    """Fresh norms and cloned layers, which exporters merge; rotary positions; a gated layer."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(CLASSES, 16)
        self.norms = nn.ModuleList([nn.LayerNorm(16), nn.LayerNorm(16)])
        self.gain = nn.Parameter(torch.ones(16))
        self.qkv, self.wide = nn.Linear(16, 48), nn.Linear(16, 32)
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, 0, "gelu", batch_first=True)

    def forward(self, tokens):
        x = self.embedding(tokens)
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        angles = torch.arange(x.shape[1])[:, None].float()
        q = q * angles.cos() + torch.cat([-q[..., 4:], q[..., :4]], -1) * angles.sin()
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + attended.transpose(1, 2).flatten(2)
        gate, value = self.wide(self.norms[1](x)).chunk(2, -1)
        x = self.layer(x + functional.gelu(gate, approximate="tanh") * value)
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.gain
        return functional.linear(x, self.embedding.weight)


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 14), (True, 18), (True, 23)])
@pytest.mark.parametrize("network", [UNet, Decoder])
def test_losses_follow_pytorch(tmp_path, network, dynamo, opset):
    torch.manual_seed(0)
    model = network()
    is_text = network is Decoder
    x = torch.randint(CLASSES, (ROWS, CLASSES)) if is_text else torch.randn(ROWS, 3, 8, 8)
    target = torch.randint(CLASSES, (ROWS, CLASSES) if is_text else (ROWS, 8, 8))
    target[0] = -100
    np.savez(tmp_path / "data.npz", x=x.numpy(), target=target.numpy())
    # Folding would make two weights of the tied embedding.
    how = {"dynamic_axes": {"x": [0]}, "do_constant_folding": False}
    if dynamo:
        how = {"dynamic_shapes": [{0: "batch"}], "optimize": not is_text}
    path = tmp_path / "model.onnx"
    torch.onnx.export(
        model.eval(), (x,), path, input_names=["x"], dynamo=dynamo, opset_version=opset, **how
    )

    optimizer, expected = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(STEPS):
        scores = model.train()(x)
        loss = functional.cross_entropy(scores.transpose(1, 2) if is_text else scores, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    flags = ["--data", tmp_path / "data.npz", "--loss", "cross-entropy", "--steps", STEPS]
    flags += ["--optimizer", "sgd", "--lr", 0.1, "--batch-size", ROWS, "--no-shuffle"]
    flags += ["--loss-scale", 256, "--log", tmp_path / "log", "-o", tmp_path / "out.onnx"]
    for policy, tolerance in (("f32", 1e-4), ("c=f16", 5e-3)):
        ampc("train", path, *flags, "--policy", policy)
        losses = [step["loss"] for step in read_log(tmp_path / "log")]
        np.testing.assert_allclose(losses, expected, rtol=tolerance)
