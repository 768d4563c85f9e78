"""What holds for all sessions: the one provider, and how much is logged."""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._errors import note

Providers: TypeAlias = Sequence[str | tuple[str, dict[Any, Any]]]

CPU = "CPUExecutionProvider"
WARNING = 2  # among onnxruntime's severities
default_severity = WARNING


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """There are none to load, as in onnxruntime's build for the CPU."""


def disable_telemetry_events() -> None:
    """ampc sends none."""


def set_default_logger_severity(severity: int, /) -> None:
    """For the sessions that are made later and set no `log_severity_level`."""
    global default_severity
    if severity not in range(5):
        raise ValueError(f"a severity is 0 to 4, not {severity!r}")
    default_severity = severity


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """ampc has no verbose log."""


def note_quietly(text: bytes) -> None:
    # Whoever set the variable did not write the program, and must learn what became of it.
    if b"AMPC_POLICY" in text:
        note(text)
    else:
        logging.getLogger("ampc").info("%s", text.decode(errors="replace"))


def logger_for(severity: int) -> Callable[[bytes], None]:
    return note_quietly if (default_severity if severity < 0 else severity) > WARNING else note


def check_providers(providers: Providers | None, options: Sequence[dict[Any, Any]] | None) -> None:
    """Warn of each one that is not the CPU."""
    listed = [providers] if isinstance(providers, str) else list(providers or ())
    if options is not None and providers is not None and len(options) != len(listed):
        raise ValueError(f"there are {len(listed)} providers, but {len(options)} provider_options")
    for provider in listed:
        match provider:
            case str(name) | (str(name), dict()):
                if name != CPU:
                    message = f"the provider '{name}' is not available in ampc, which uses {CPU}"
                    warnings.warn(message, stacklevel=3)
            case _:
                raise ValueError(f"a provider is a name or (name, options), not {provider!r}")
