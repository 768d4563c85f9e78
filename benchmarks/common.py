"""What the benchmarks share: the machine's description, ratios and tables."""

import json
import os
import platform
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
AMPC = BUILD / "ampc"


def describe_machine(*packages: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    features = cpu.get("flags", cpu.get("Features", "")).split()
    vectors = [f for f in ("avx2", "avx512f", "avx512_bf16", "amx_bf16", "asimd") if f in features]
    ampc = subprocess.check_output([AMPC, "--version"], text=True).strip()
    versions = [ampc, *(f"{name} {metadata.version(name)}" for name in packages)]
    name = cpu.get("model name", platform.machine())
    return f"{name} ({', '.join(vectors)}), {os.cpu_count()} cores; {', '.join(versions)}"


def json_of(*command: object) -> Any:
    return json.loads(subprocess.check_output([*map(str, command), "--json", "--quiet"]))


# A child's peak memory counts its parent's at the fork, so a small process starts it.
METER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # the user's and the system's
    megabytes: float  # resident, at the peak


def cost_of(*command: object) -> Cost:
    os.sync()
    words = [sys.executable, "-I", "-S", "-c", METER, *map(str, command)]
    return Cost(*map(float, subprocess.check_output(words).split()))


def meson_info(build: Path, name: str) -> Any:
    return json.loads((build / "meson-info" / f"{name}.json").read_text())


def describe_build(build: Path) -> str:
    options = {each["name"]: each["value"] for each in meson_info(build, "intro-buildoptions")}
    return f"{build} (-O{options['optimization']})"


class Limits(NamedTuple):
    operations: float  # both per second
    bytes_read: float


def measure_limits(threads: int) -> Limits:
    with tempfile.TemporaryDirectory() as scratch:
        program, source = Path(scratch, "limits"), Path(__file__).with_name("limits.c")
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-fopenmp"]
        subprocess.check_call(["cc", *flags, source, "-o", program])
        printed = subprocess.check_output(program, env={"OMP_NUM_THREADS": str(threads)})
    return Limits(*map(float, printed.split()))


Rival = TypeVar("Rival")
Result = TypeVar("Result")


def in_turns(
    rivals: Sequence[Rival], measure: Callable[[Rival], Result], rounds: int
) -> list[list[Result]]:
    """Each rival's result in each round.

    The order is shuffled, as a fixed one can fall in step with a disturbance that recurs.
    """
    chance = random.Random(0)
    results: list[list[Result]] = [[] for _ in rivals]
    for _ in range(rounds):
        for index in chance.sample(range(len(rivals)), len(rivals)):
            results[index].append(measure(rivals[index]))
    return results


def ratios(theirs: Sequence[float], ours: Sequence[float]) -> list[float]:
    """Round by round, since the machine's speed drifts."""
    return [their / our for their, our in zip(theirs, ours, strict=False)]


def spread(values: Sequence[float]) -> str:
    """The median, and the range if there is more than one value."""
    if not values:
        return "-"
    digits = 2 if max(values) < 10 else 0
    low, middle, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low}-{high})" if len(values) > 1 else middle


def print_row(*cells: object, is_heading: bool = False) -> None:
    """A row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if is_heading:
        print("|", " | ".join(["---"] + ["--:"] * (len(cells) - 1)), "|")
