import json
import operator
import os
import pathlib
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any, Generic, TypeVar, Unpack, cast, overload

from . import _native
from ._errors import FileError, InvalidError, UnsupportedError, UsageError
from ._model import Source
from ._options import GenerateOptions, Options, Path, SessionOptions
from ._session import Session
from ._state import State

Piece = TypeVar("Piece", int, str)

# As Optimum, the Hub's ONNX repositories and onnxruntime-genai lay a folder out.
MODEL_FILES = ("model.onnx", "decoder_model_merged.onnx")
CONFIG_FILES = ("generation_config.json", "genai_config.json", "config.json")


def model_in(folder: pathlib.Path) -> pathlib.Path:
    found = [*sorted(folder.glob("*.onnx")), *sorted(folder.glob("onnx/*.onnx"))]
    usual = [path for name in MODEL_FILES for path in found if path.name == name]
    if usual or len(found) == 1:
        return (usual or found)[0]
    names = ", ".join(str(path.relative_to(folder)) for path in found)
    raise UsageError(f"{folder} holds {names}; name one" if found else f"{folder} holds no model")


def end_tokens_in(folder: pathlib.Path) -> list[int]:
    for path in (folder / name for name in CONFIG_FILES if (folder / name).exists()):
        try:
            config = json.loads(path.read_bytes())
            ids = config.get("model", config).get("eos_token_id")
        except (OSError, ValueError, AttributeError) as error:
            raise InvalidError(f"{path}: {error}") from None
        if ids is not None:
            return ids if isinstance(ids, list) else [ids]
    return []


class TextStream:
    """Gives the text that each token adds, which is None within a character."""

    def __init__(self, tokenizer: Any, prompt: list[int]) -> None:
        from tokenizers.decoders import DecodeStream

        self.tokenizer, self.waiting = tokenizer, list[int]()
        self.start = partial(DecodeStream, skip_special_tokens=True)
        self.stream = self.start(prompt)

    def __call__(self, token: int) -> str | None:
        self.waiting.append(token)
        try:
            piece: str | None = self.stream.step(self.tokenizer, token)
        except Exception:  # bytes that are no UTF-8 would change text that is out already
            piece = self.tokenizer.decode(self.waiting)
            self.stream = self.start([token])
        self.waiting = self.waiting if piece is None else []
        return piece


class Generation(Generic[Piece]):
    """A decoder's tokens as they are made: ids, or pieces of text if the prompt was text."""

    def __init__(
        self, handle: "_native.Generation", lock: threading.Lock, holds: object, text: Any = None
    ) -> None:
        self._handle, self._lock, self._holds, self._text = handle, lock, holds, text

    def __iter__(self) -> Iterator[Piece]:
        return self

    def __next__(self) -> Piece:
        while True:
            with self._lock:
                token = _native.generation_next(self._handle)
            if token < 0:
                raise StopIteration
            # A character may take several tokens.
            if (piece := self._text(token) if self._text else token) not in (None, ""):
                return cast(Piece, piece)

    def report(self) -> dict[str, Any]:
        """What `ampc generate --json` prints: the ids so far, why it ended, and its speed."""
        with self._lock:
            return dict(json.loads(_native.generation_report(self._handle)))


class Decoder(Session):
    """A session of a language model, whose logits have the last position alone.

    The model may be a folder. `tokenizer.json` and the model's end token are taken from `folder`,
    which by default is the one that holds the model.
    """

    def __init__(
        self, model: Source, folder: Path | None = None, **options: Unpack[SessionOptions]
    ) -> None:
        if isinstance(model, str | os.PathLike):
            path = pathlib.Path(model)
            model = model_in(path) if path.is_dir() else path
            near = model.absolute().parent
            folder = folder or (
                near.parent
                if near.name == "onnx"
                and not any((near / name).exists() for name in ("tokenizer.json", *CONFIG_FILES))
                else near
            )
        self.folder = pathlib.Path(folder) if folder else None
        options.setdefault("last_position", True)
        super().__init__(model, **options)

    @cached_property
    def tokenizer(self) -> Any:
        """The folder's `tokenizers.Tokenizer`."""
        if not self.folder:
            raise UsageError("text needs a tokenizer, so give the folder that holds tokenizer.json")
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise UnsupportedError(
                "text needs the package tokenizers: install ampc[text]"
            ) from None
        path = self.folder / "tokenizer.json"
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # it raises nothing more exact
            raise FileError(f"{path}: {error}") from None
        # The file keeps the settings of whatever last used it.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @overload
    def stream(self, prompt: str, **options: Unpack[GenerateOptions]) -> Generation[str]: ...
    @overload
    def stream(
        self, prompt: Iterable[int], **options: Unpack[GenerateOptions]
    ) -> Generation[int]: ...
    def stream(
        self, prompt: str | Iterable[int], **options: Unpack[GenerateOptions]
    ) -> Generation[Any]:
        """Iterate over what follows the prompt.

        With `state=State(decoder)`, only the part of the prompt that is new to it is computed.
        """
        if unknown := options.keys() - GenerateOptions.__optional_keys__:
            raise UsageError(f"'{min(unknown)}' is no option of a generation")
        ids = self.tokenizer.encode(prompt).ids if isinstance(prompt, str) else prompt
        ids = [operator.index(token) for token in ids]
        keys: dict[str, Any] = {**options, "ids": json.dumps(ids) if ids else None}
        if keys.get("stop") is None and self.folder:
            keys["stop"] = end_tokens_in(self.folder)
        state = keys.pop("state") if isinstance(keys.get("state"), State) else None
        others = keys.pop("input", None)
        settings = Options(keys)
        settings.add_samples("input", others, self.inputs)
        handle = _native.generation_new(self._handle, state and state._handle, settings.handle)
        text = TextStream(self.tokenizer, ids) if isinstance(prompt, str) else None
        return Generation(
            handle, state._lock if state else threading.Lock(), (self, settings), text
        )

    @overload
    def generate(self, prompt: str, **options: Unpack[GenerateOptions]) -> str: ...
    @overload
    def generate(self, prompt: Iterable[int], **options: Unpack[GenerateOptions]) -> list[int]: ...
    def generate(
        self, prompt: str | Iterable[int], **options: Unpack[GenerateOptions]
    ) -> str | list[int]:
        """Return all that follows the prompt: text for text, and ids for ids."""
        if isinstance(prompt, str):
            return "".join(self.stream(prompt, **options))
        return list(self.stream(prompt, **options))


@overload
def generate(model: Source, prompt: str, **options: Any) -> str: ...
@overload
def generate(model: Source, prompt: Iterable[int], **options: Any) -> list[int]: ...
def generate(model: Source, prompt: str | Iterable[int], **options: Any) -> str | list[int]:
    """Generate once, with the options of `Decoder` and of its `generate`."""
    own = {key: options.pop(key) for key in GenerateOptions.__optional_keys__ & options.keys()}
    return Decoder(model, threads=own.get("threads"), **options).generate(prompt, **own)
