"""ampc and its peers behind one interface, each in a process of its own."""

import importlib
import multiprocessing
import os
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from workloads import Arrays, Workload, onnx_file, perform, torch_module

Run = Callable[[Arrays], list[NDArray[Any]]]


class Engine(NamedTuple):
    package: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.package} {self.dtype}"


def open_ampc(library: Any, path: Path, threads: int) -> Run:
    session = library.Session(path, threads=threads)
    return lambda inputs: list(session.run(inputs).values())


def open_onnxruntime(library: Any, path: Path, threads: int) -> Run:
    options = library.SessionOptions()  # with full optimisation
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = library.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: list(session.run(None, inputs))


def open_openvino(library: Any, path: Path, threads: int) -> Run:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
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
    library = importlib.import_module(engine.package)
    start = time.perf_counter()
    if engine.package == "torch":
        run = open_torch(library, torch_module(workload.model), engine.dtype == "fp16", threads)
    else:
        run = OPENERS[engine.package](library, path, threads)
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
    def __init__(self, engine: Engine, workload: Workload, threads: int) -> None:
        path = onnx_file(workload.model, engine.dtype)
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
