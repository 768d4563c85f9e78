import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .. import _native
from .._errors import Error
from .._options import Options
from ._errors import InvalidArgument, PrepareError, RunError
from ._feeds import Inputs, take_outputs
from ._metadata import ModelMetadata, NodeArg, describe_inputs, describe_model
from ._options import RunOptions, SessionOptions
from ._process import CPU, Providers, check_providers, logger_for
from ._source import Source
from ._values import IOBinding, OrtValue

# They concern onnxruntime's other providers and its optimiser.
IDLE_KEYWORDS = {"enable_fallback", "disabled_optimizers"}


def warn_of(unmet: Iterable[str]) -> None:
    for setting in unmet:
        warnings.warn(f"ampc ignores {setting}", stacklevel=3)


class InferenceSession:
    """onnxruntime's class of this name, on ampc's runtime. Threads may run it at once.

    AMPC_POLICY makes it run in mixed precision, with the inputs and outputs of the file.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(options, SessionOptions):
            kind = type(options)
            raise TypeError(
                f"sess_options must be ampc's SessionOptions, not {kind.__module__}.{kind.__name__}"
            )
        check_providers(providers, provider_options)
        warn_of(options._unmet())
        warn_of(f"the argument '{key}'" for key in kwargs.keys() - IDLE_KEYWORDS)

        self._source = Source(path_or_bytes)
        model = self._source.model
        threads = max(operator.index(options.intra_op_num_threads), 0)
        try:
            self._settings = Options(
                {"threads": threads or None, "keep_types": True},
                on_note=logger_for(options.log_severity_level),
            )
            self._handle = _native.session_new(model._handle, self._settings.handle)
        except Error as error:
            raise PrepareError(self._source.words_of(error)) from None
        self._keeps_memory = options.enable_cpu_mem_arena
        self._inputs_meta, self._overridable = describe_inputs(model, options._sizes)
        self._outputs_meta = [NodeArg(p, p.may_omit, options._sizes) for p in model.outputs]
        self._inputs = Inputs([*self._inputs_meta, *self._overridable])
        self._places = {port.name: i for i, port in enumerate(model.outputs)}

        # Private in onnxruntime too, but optimum and others read them.
        self._sess_options = options
        self._model_path = self._source.path
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Return the named outputs, or else all: arrays, lists of arrays, or None."""
        inputs, places = self._inputs.give(input_feed), self._places_of(output_names)
        settings = self._settings
        if run_options is not None:
            warn_of(run_options._unmet())
            settings = run_options._settings
        self._source.check_unchanged()
        try:
            made = _native.session_run(self._handle, inputs, [], settings.handle)
            outputs = take_outputs(*made, places)
        except Error as error:
            raise RunError(self._source.words_of(error)) from None
        self._source.check_unchanged()
        if not self._keeps_memory or (run_options is not None and run_options._shrinks()):
            _native.session_trim(self._handle)
        return outputs

    def _places_of(self, names: Sequence[str] | None) -> list[int]:
        if not names:
            return list(range(len(self._outputs_meta)))
        if isinstance(names, str):
            raise TypeError(f"output_names is a list of names, such as [{names!r}]")
        try:
            return [self._places[name] for name in names]
        except KeyError as error:
            raise InvalidArgument(
                f"the model has no output {error}; it gives {list(self._places)}"
            ) from None

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on a new thread, which calls `callback(outputs, user_data, error)`."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:  # the caller waits for the callback, whatever happens
                outputs, message = [], str(error) or repr(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("the IOBinding belongs to another session")
        if not iobinding._targets:
            raise RuntimeError("the IOBinding has no output; call bind_output")
        iobinding._deliver(self.run(list(iobinding._targets), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable

    def get_modelmeta(self) -> ModelMetadata:
        self._source.check_unchanged()
        return describe_model(self._source.model)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
    ) -> None:
        check_providers(providers, provider_options)

    def enable_fallback(self) -> None:
        """There is one provider, and so none to fall back on."""

    def disable_fallback(self) -> None:
        """There is one provider, and so none to fall back on."""

    def end_profiling(self) -> str:
        """The profile's file, of which there is none."""
        return ""
