import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeGuard, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import Array, give, give_named, take_all
from ._convert import warn
from ._model import Model, Source
from ._options import Options, Path, TrainOptions
from ._scaler import ScalerState

Loss: TypeAlias = Literal["mse", "cross-entropy", "next-token", "bce", "model", "custom"]
# The model's inputs and the labels, by name. Rows of different lengths come as lists.
Rows: TypeAlias = Mapping[str, ArrayLike | Sequence[ArrayLike]]


class Step(NamedTuple):
    """What became of a training step."""

    step: int  # counted from 1
    steps: int  # all that are planned, or 0 if that is unknown
    loss: float  # unscaled, and before the update
    scale: float  # the one that the step used
    learning_rate: float
    gradient_norm: float  # unscaled, and before clipping
    skipped: bool
    overflow: str | None  # where a skipped step first overflowed, if that is known
    validation_loss: float  # NaN unless it was measured after this step
    validation_accuracy: float


class Evaluation(NamedTuple):
    loss: float
    accuracy: float  # NaN unless the loss is cross-entropy, next-token or bce


class Gradients(NamedTuple):
    """The first half of a step."""

    loss: float
    gradients: dict[str, Array]  # unscaled, in fp32, by weight
    outputs: dict[str, Array] | None  # the model's, if they were asked for


def read_step(fields: tuple[Any, ...]) -> Step:
    step = Step(*fields)
    overflow = fields[Step._fields.index("overflow")]
    return step._replace(
        skipped=bool(step.skipped), overflow=overflow and overflow.decode(errors="replace")
    )


class Trainer:
    """A model in training: its fp32 weights, the optimizer, the scaler and the place in the data.

    Threads take turns. After any exception, Ctrl-C too, it is as after its last whole step.
    `on_step` is called after each step of `fit` or `epoch`, which end early if it returns True.
    """

    def __init__(
        self,
        model: Source,
        *,
        loss: Loss,
        on_step: Callable[[Step], object] | None = None,
        **options: Unpack[TrainOptions],
    ) -> None:
        relay = (lambda fields: on_step(read_step(fields)) is True) if on_step else None
        self._options = Options({"loss": loss, **options}, relay)
        self._handle = _native.trainer_new(Model(model)._handle, self._options.handle)
        self._checkpoint = options.get("checkpoint")
        self._turn = threading.RLock()
        self._warnings = 0
        self._warn()

    def _warn(self) -> None:
        """Of the weights that get no gradient, once."""
        warnings = self.report()["warnings"]
        for text in warnings[self._warnings :]:
            warn(text, UserWarning)
        self._warnings = len(warnings)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        with self._turn:
            return function(self._handle, *arguments)

    def _dataset(self, data: Path | Rows | None) -> tuple["_native.Dataset | None", object]:
        """A dataset, and the arrays that it borrows."""
        if data is None:
            return None, None
        if isinstance(data, str | os.PathLike):
            return self._call(_native.dataset_open, os.fsencode(data)), None
        arrays = give_rows(data)
        return self._call(_native.dataset_new, arrays), arrays

    def fit(self, data: Path | Rows, validate: Path | Rows | None = None) -> None:
        """Take steps until `steps` or `epochs` are done, as `ampc train` does."""
        training, validation = self._dataset(data), self._dataset(validate)
        try:
            self._call(_native.trainer_fit, training[0], validation[0])
        except KeyboardInterrupt:  # which may have come within a step, where the library saves none
            if self._checkpoint is not None:
                self.save_checkpoint(self._checkpoint)
            raise
        self._warn()

    def epoch(self, data: Path | Rows) -> float:
        """Take steps to the end of the current epoch, and return their mean loss."""
        dataset = self._dataset(data)
        loss = float(self._call(_native.trainer_epoch, dataset[0]))
        self._warn()
        return loss

    def step(self, batch: Rows) -> Step:
        """Take one step on a batch."""
        return read_step(self._call(_native.trainer_step, give_rows(batch)))

    def gradients(self, batch: Rows, outputs: bool = False) -> Gradients:
        """The first half of a step, which changes no weight."""
        loss, gradients, made = self._call(_native.trainer_gradients, give_rows(batch), outputs)
        return Gradients(loss, take_all(*gradients), take_all(*made) if made else None)

    def forward(self, batch: Rows, training: bool = True) -> dict[str, Array]:
        """The model's outputs, for a loss that is "custom". `training` is as in PyTorch."""
        return take_all(*self._call(_native.trainer_forward, give_rows(batch), training))

    def backward(self, gradients: Mapping[str, ArrayLike], loss: float = 0.0) -> dict[str, Array]:
        """The weights' gradients, from those of the last forward pass's outputs. None is scaled."""
        return take_all(*self._call(_native.trainer_backward, give_named(gradients), loss))

    def update(self, gradients: Mapping[str, ArrayLike]) -> Step:
        """Clip and apply the gradients if all are finite. Either way, adjust the loss scale."""
        return read_step(self._call(_native.trainer_update, give_named(gradients)))

    @property
    def scaler(self) -> ScalerState:
        """Where the loss scale stands now."""
        return ScalerState(*self._call(_native.trainer_scaler))

    def evaluate(self, data: Path | Rows) -> Evaluation:
        dataset = self._dataset(data)
        return Evaluation(*self._call(_native.trainer_evaluate, dataset[0]))

    def set_learning_rate(self, rate: float) -> None:
        self._call(_native.trainer_set_learning_rate, rate)

    def weights(self) -> dict[str, Array]:
        """A copy of the trained weights and the running statistics."""
        return take_all(*self._call(_native.trainer_weights))

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replace some or all of those. The optimizer's state stays."""
        self._call(_native.trainer_set_weights, give_named(weights))

    def model(self) -> Model:
        """The original model with a copy of the trained fp32 weights, or of the best ones."""
        return Model._of(self._call(_native.trainer_model))

    def report(self) -> dict[str, Any]:
        """What is trained, the settings, and the results so far."""
        return dict(json.loads(self._call(_native.trainer_report)))

    def save_report(self, path: Path) -> None:
        """Write the HTML page, with the loss and the scale of every step."""
        self._call(_native.trainer_save_page, os.fsencode(path))

    def save_adapters(self, path: Path) -> None:
        """Write the adapters to a folder that PEFT loads, or to one .safetensors file."""
        self._call(_native.trainer_save_adapters, os.fsencode(path))

    def save_checkpoint(self, path: Path) -> None:
        self._call(_native.trainer_save, os.fsencode(path))


def give_rows(rows: Rows) -> list["_native.Given"]:
    if not isinstance(rows, Mapping):
        raise TypeError(f"data is a dict of the inputs and the labels, not {type(rows).__name__}")
    return [
        give(name, list(value), is_sequence=True) if is_ragged(value) else give(name, value)
        for name, value in rows.items()
    ]


def is_ragged(value: object) -> TypeGuard[Iterable[ArrayLike]]:
    """Whether these are rows that make no single array."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim == 1
    return isinstance(value, list | tuple) and len({np.shape(row) for row in value}) > 1


def train(
    model: Source,
    data: Path | Rows,
    output: Path | None = None,
    *,
    loss: Loss,
    validate: Path | Rows | None = None,
    external_data: str | None = None,
    on_step: Callable[[Step], object] | None = None,
    **options: Unpack[TrainOptions],
) -> Model:
    """Return the model with trained fp32 weights, and write it to `output` if that is given."""
    original = Model(model)
    trainer = Trainer(original, loss=loss, on_step=on_step, **options)
    trainer._options.set("external-data", external_data)
    original._check_paths(trainer._options, output, data, validate)
    trainer.fit(data, validate)
    trained = trainer.model()
    if output is not None:
        trained.save(output, external_data=external_data)
    return trained
