"""The settings of a session and of a run. Each is honoured, changes nothing, or is reported."""

import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from .. import _native
from .._options import Options
from . import _errors

# These tune onnxruntime's own threads, memory and optimiser, and ampc has its own of each.
TUNING_KEYS = re.compile(
    r"session\.(int(ra|er)_op\.allow_spinning|force_spinning_stop|dynamic_block_base"
    r"|disable_prepacking|use_env_allocators|use_device_allocator_for_initializers"
    r"|disable_aot_function_inlining)|optimization\.disable_specified_optimizers"
)
SHRINK_KEY = "memory.enable_memory_arena_shrinkage"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def entry_of(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no config entry '{key}'")
    return entries[key]


def refuse(what: str) -> NoReturn:
    raise _errors.NotImplemented(f"ampc cannot {what}")


@dataclass(slots=True, eq=False, kw_only=True)  # with slots, a misspelt setting is an error
class SessionOptions:
    """A session reads them once, as it is made."""

    intra_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    log_severity_level: int = -1

    # No result and no promise depends on these.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_verbosity_level: int = 0
    logid: str = ""

    # A session warns that it writes neither file.
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _denotations: list[str] = field(default_factory=list, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return entry_of(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._denotations.append(denotation)

    def register_custom_ops_library(self, path: str, /) -> None:
        refuse(f"load onnxruntime's custom operators from {path}")

    def add_initializer(self, name: str, value: object, /) -> None:
        refuse(f"replace the weight '{name}'; put it into the model")

    def add_external_initializers(self, names: list[str], values: object, /) -> None:
        refuse("take a model's external data from memory; give the model's path")

    def add_external_initializers_from_files_in_memory(
        self, names: list[str], buffers: object, lengths: object, /
    ) -> None:
        self.add_external_initializers(names, buffers)

    def _unmet(self) -> Iterator[str]:
        if self.enable_profiling:
            yield "enable_profiling: it writes no profile; use `ampc bench --profile`"
        if self.optimized_model_filepath:
            yield f"optimized_model_filepath: it does not write {self.optimized_model_filepath}"
        for denotation in self._denotations:
            yield f"the size of the denotation '{denotation}'; override it by name"
        for key in self._entries:
            if not TUNING_KEYS.fullmatch(key):
                yield f"the config entry '{key}'"


class RunOptions:
    """Runs may share them, and any thread may set `terminate` to end those runs."""

    __slots__ = (
        "_entries",
        "_settings",
        "_terminate",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._settings = Options({})
        self._terminate = False

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            _native.options_cancel(self._settings.handle)
        elif self._terminate:  # the library's options stay cancelled
            self._settings = Options({})
        self._terminate = bool(value)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return entry_of(self._entries, key)

    def add_active_adapter(self, adapter: object, /) -> None:
        refuse("apply onnxruntime's LoRA adapters; merge the adapter into the model")

    def _shrinks(self) -> bool:
        return bool(self._entries.get(SHRINK_KEY))

    def _unmet(self) -> Iterator[str]:
        if self.only_execute_path_to_fetches:
            yield "only_execute_path_to_fetches: it runs the whole model"
        for key in self._entries.keys() - {SHRINK_KEY}:
            yield f"the config entry '{key}'"
