"""Train the example model: writes digits.onnx and a held-out batch, digits.npz, beside this file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository): 1,797 images of 8 by 8 pixels.
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

FOLDER = Path(__file__).parent
SEED = 0
EPOCHS = 20
BATCH_SIZE = 32
HELD_OUT = 360
SAMPLE_SIZE = 32
BRIGHTEST_PIXEL = 16


def shuffled_digits() -> tuple[Tensor, Tensor]:
    """Images [N, 1, 8, 8] scaled to 0..1, and their labels."""
    digits = load_digits()
    images = torch.tensor(digits.images / BRIGHTEST_PIXEL, dtype=torch.float32).unsqueeze(1)
    order = torch.randperm(len(images))
    return images[order], torch.tensor(digits.target)[order]


def network() -> nn.Sequential:
    """Images to logits. The layers' names become the names of the nodes and weights."""
    layers = nn.Sequential()
    for stage, (channels_in, channels_out) in enumerate([(1, 16), (16, 32), (32, 64)], start=1):
        layers.add_module(f"conv{stage}", nn.Conv2d(channels_in, channels_out, 3, padding=1))
        layers.add_module(f"norm{stage}", nn.BatchNorm2d(channels_out))
        layers.add_module(f"relu{stage}", nn.ReLU())
        if stage > 1:
            layers.add_module(f"pool{stage}", nn.MaxPool2d(2))
    layers.add_module("flatten", nn.Flatten())
    layers.add_module("hidden", nn.Linear(64 * 2 * 2, 64))
    layers.add_module("relu4", nn.ReLU())
    layers.add_module("classifier", nn.Linear(64, 10))
    return layers


def train(layers: nn.Module, images: Tensor, labels: Tensor) -> None:
    optimizer = torch.optim.AdamW(layers.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.split(torch.randperm(len(images)), BATCH_SIZE):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(layers(images[batch]), labels[batch])
            torch.autograd.backward(loss)
            optimizer.step()
        schedule.step()


def export(layers: nn.Module, images: Tensor, path: Path) -> None:
    torch.onnx.export(
        layers.eval(),
        (images,),
        path,
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
        do_constant_folding=False,  # folding would merge BatchNormalization into Conv
    )
    onnx.checker.check_model(path, full_check=True)


def main() -> None:
    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # the order of sums, and so the weights, depend on the thread count
    images, labels = shuffled_digits()
    layers = network()
    train(layers, images[HELD_OUT:], labels[HELD_OUT:])
    layers.add_module("softmax", nn.Softmax(dim=1))

    path = FOLDER / "digits.onnx"
    export(layers, images[:SAMPLE_SIZE], path)
    np.savez(FOLDER / "digits.npz", image=images[:SAMPLE_SIZE].numpy())

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (probabilities,) = session.run(None, {"image": images[:HELD_OUT].numpy()})
    correct = np.count_nonzero(probabilities.argmax(axis=1) == labels[:HELD_OUT].numpy())
    print(f"{path.name}: {correct} of {HELD_OUT} held-out digits right")


if __name__ == "__main__":
    main()
