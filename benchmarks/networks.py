"""Networks with seeded random weights, for the kinds of model that models/real lacks."""

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional


def with_measured_norms(module: nn.Module) -> nn.Module:
    """The batch norms' statistics are measured, so that values stay ordinary."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.constant_(layer.bias, 1.0)  # else each layer amplifies rounding
    with torch.no_grad():
        module(torch.randn(4, 3, 224, 224))
    return module


class Tagger(nn.Module):  # type: ignore[misc]
    """Two bidirectional LSTM layers."""

    def __init__(self, width: int = 512) -> None:
        super().__init__()
        self.layers = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, 32)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.layers(features)[0])


def leaky(x: Tensor) -> Tensor:
    return functional.leaky_relu(x, 0.1)


class DilatedBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.pairs = nn.ModuleList(
            nn.ModuleList(
                nn.Conv1d(width, width, size, dilation=d, padding=size // 2 * d)
                for d in (dilation, 1)
            )
            for dilation in (1, 3, 5)
        )

    def forward(self, x: Tensor) -> Tensor:
        for first, second in self.pairs:
            x = x + second(leaky(first(leaky(x))))
        return x


class Vocoder(nn.Module):  # type: ignore[misc]
    """HiFi-GAN's generator, in its size V2. It makes 256 samples of each frame of 80 mels."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.first = nn.Conv1d(80, width, 7, padding=3)
        self.ups, self.blocks = nn.ModuleList(), nn.ModuleList()
        for rate in (8, 8, 2, 2):
            self.ups.append(nn.ConvTranspose1d(width, width // 2, 2 * rate, rate, rate // 2))
            width //= 2
            self.blocks.append(nn.ModuleList(DilatedBlock(width, size) for size in (3, 7, 11)))
        self.last = nn.Conv1d(width, 1, 7, padding=3)

    def forward(self, mels: Tensor) -> Tensor:
        x = self.first(mels)
        for up, (a, b, c) in zip(self.ups, self.blocks, strict=True):
            x = up(leaky(x))
            x = (a(x) + b(x) + c(x)) / 3
        return torch.tanh(self.last(leaky(x)))


def normed_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, 1, 1))


class TimedBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, embedding: int) -> None:
        super().__init__()
        self.first, self.second = normed_conv(inputs, outputs), normed_conv(outputs, outputs)
        self.time = nn.Linear(embedding, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.skip(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])


class UNet(nn.Module):  # type: ignore[misc]
    """A diffusion model's, with group norms, SiLU and an embedding of the time."""

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256), embedding: int = 128) -> None:
        super().__init__()
        steps = list(zip((widths[0], *widths), widths, strict=False))
        self.first = nn.Conv2d(3, widths[0], 3, padding=1)
        self.downs = nn.ModuleList(TimedBlock(a, b, embedding) for a, b in steps)
        self.shrinks = nn.ModuleList(nn.Conv2d(b, b, 3, 2, 1) for b in widths)
        self.middle = TimedBlock(widths[-1], widths[-1], embedding)
        self.ups = nn.ModuleList(TimedBlock(2 * b, a, embedding) for a, b in reversed(steps))
        self.last = normed_conv(widths[0], 3)

    def forward(self, image: Tensor, time: Tensor) -> Tensor:
        x, time, skips = self.first(image), functional.silu(time), []
        for down, shrink in zip(self.downs, self.shrinks, strict=True):
            skips.append(down(x, time))
            x = shrink(skips[-1])
        x = self.middle(x, time)
        for up in self.ups:
            x = up(torch.cat([functional.interpolate(x, scale_factor=2.0), skips.pop()], 1), time)
        return self.last(x)


def seeded(model: str) -> nn.Module:
    torch.manual_seed(0)
    if model == "mobilenetv2":
        return with_measured_norms(torchvision.models.mobilenet_v2()).eval()
    if model == "efficientnet-b0":
        return with_measured_norms(torchvision.models.efficientnet_b0()).eval()
    return {"lstm": Tagger, "hifigan": Vocoder, "unet": UNet}[model]().eval()
