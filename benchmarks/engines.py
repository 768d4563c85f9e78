"""ampc and its peers behind one interface, each in a process of its own."""

import importlib.util
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from common import BUILD, meson_info
from workloads import Arrays, Workload, onnx_file, perform, torch_module

Run = Callable[[Arrays], list[NDArray[Any]]]


class Engine(NamedTuple):
    package: str
    dtype: str
    # These are for ampc alone.
    build: Path | None = None  # in place of the installed package
    arithmetic: str | None = None
    strict: bool | None = None

    def __str__(self) -> str:
        return f"{self.package} {self.dtype}"

    def file(self, model: str) -> Path:
        """OpenVINO lowers the precision by itself."""
        dtype = "fp32" if self.package == "openvino" else self.dtype
        return onnx_file(model, dtype, self.build or BUILD)


def import_from_build(build: Path) -> Any:
    """The package as its sources and that build's extension make it, without installing it."""
    sources = Path(meson_info(build, "meson-info")["directories"]["source"], "python", "ampc")
    folders = [str(sources), str(build / "python")]
    spec = importlib.util.spec_from_file_location(
        "ampc", sources / "__init__.py", submodule_search_locations=folders
    )
    assert spec and spec.loader
    sys.modules["ampc"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def open_ampc(library: Any, engine: Engine, path: Path, threads: int) -> Run:
    options = {"arithmetic": engine.arithmetic, "strict": engine.strict}
    session = library.Session(path, threads=threads, **options)
    return lambda inputs: list(session.run(inputs).values())


def open_onnxruntime(library: Any, engine: Engine, path: Path, threads: int) -> Run:
    options = library.SessionOptions()  # with full optimisation
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = library.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: list(session.run(None, inputs))


def open_openvino(library: Any, engine: Engine, path: Path, threads: int) -> Run:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": engine.dtype.replace("fp", "f"),
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = library.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True).to_tuple())


def open_torch(torch: Any, module: Any, autocasts: bool, threads: int) -> Run:
    torch.set_num_threads(threads)
    module.eval()

    def run(inputs: Arrays) -> list[NDArray[Any]]:
        with torch.inference_mode(), torch.autocast("cpu", torch.float16, enabled=autocasts):
            outputs = module(*map(torch.from_numpy, inputs.values()))
        return [y.float().numpy() for y in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


OPENERS = {"ampc": open_ampc, "onnxruntime": open_onnxruntime, "openvino": open_openvino}


def peak_resident_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


class FirstResult(NamedTuple):
    output: NDArray[Any]
    seconds: float  # from the file to that output, without the imports
    peak_bytes: int


def serve(pipe: Connection, engine: Engine, workload: Workload, path: Path, threads: int) -> None:
    os.environ["CI"] = "true"  # turns OpenVINO's telemetry off
    build = engine.build
    library = import_from_build(build) if build else importlib.import_module(engine.package)
    start = time.perf_counter()
    if engine.package == "torch":
        run = open_torch(library, torch_module(workload.model), engine.dtype == "fp16", threads)
    else:
        run = OPENERS[engine.package](library, engine, path, threads)
    output = perform(run, workload)
    pipe.send(FirstResult(output, time.perf_counter() - start, peak_resident_bytes()))
    while duration := pipe.recv():
        times: list[float] = []
        while sum(times) < duration:
            start = time.perf_counter()
            perform(run, workload)
            times.append(time.perf_counter() - start)
        pipe.send(times)


class Worker:
    def __init__(
        self, engine: Engine, workload: Workload, threads: int, path: Path | None = None
    ) -> None:
        path = path or engine.file(workload.model)
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=serve, args=(theirs, engine, workload, path, threads), daemon=True
        )
        self.process.start()
        theirs.close()
        self.first: FirstResult = self.pipe.recv()

    def times(self, duration: float) -> list[float]:
        """The seconds of each run in a turn of about that duration."""
        time.sleep(0.1)  # for the last engine's threads to stop spinning
        self.pipe.send(duration)
        return list(self.pipe.recv())

    def close(self) -> None:
        self.pipe.send(0)
        self.process.join()


def relative_error(got: NDArray[Any], want: NDArray[Any]) -> float:
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want))
