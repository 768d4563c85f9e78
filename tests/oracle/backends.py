"""The switches that choose a backend and an instruction set, and what this CPU makes certain."""

import platform
from pathlib import Path

import pytest

IS_X86 = platform.machine() == "x86_64"
CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split()) if IS_X86 else set()
HAS_AVX2 = "avx2" in CPU_FLAGS
HAS_AVX512 = {"avx512bw", "avx512dq", "avx512vl"} <= CPU_FLAGS

# A limit counts only if it takes something away from this CPU.
LIMITS = {
    "AVX512_CORE": HAS_AVX512 and "avx512_vnni" in CPU_FLAGS,
    "AVX2": HAS_AVX512 or "avx_vnni" in CPU_FLAGS,
    "SSE41": "avx" in CPU_FLAGS,
}
ISAS = ["ALL", *(name for name, counts in LIMITS.items() if counts)]

every_isa = pytest.mark.parametrize("isa", ISAS)
every_backend = pytest.mark.parametrize("backend", ["default", "onednn", "ampc"])
both_backends = pytest.mark.parametrize("backend", ["onednn", "ampc"])


def switches(backend="default", isa="ALL"):
    """The variables that put this backend first, and limit both to this instruction set."""
    return {"AMPC_BACKEND": "" if backend == "default" else backend, "ONEDNN_MAX_CPU_ISA": isa}


def has_every_fp32_kernel(isa):
    """Whether oneDNN has; elsewhere it leaves some work to the next backend."""
    return HAS_AVX2 and isa != "SSE41"


def has_bf16_kernels(isa):
    """Whether oneDNN is sure to have, if only by emulation."""
    return HAS_AVX512 and isa in ("ALL", "AVX512_CORE")
