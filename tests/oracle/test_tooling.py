"""The checks that other checks rest on: the rounding oracle, the exports and the layering."""

import re
import subprocess

import numpy as np
import pytest
from onnx import TensorProto

import check_layering
from support import AMPC, ROOT, Graph, assert_close, f32, node


def test_the_strict_oracle_overflows_where_fp16_does():
    g = Graph()
    half = g.Cast(g.input(f32([300, 3])), to=TensorProto.FLOAT16)
    case = g.case(g.Cast(g.Sqrt(g.Mul(half, half)), to=TensorProto.FLOAT))
    assert_close(case.strict(), [f32([np.inf, 3])], 0, 0)


def test_the_strict_oracle_rounds_bf16_inside_subgraphs():
    g = Graph()
    x = g.input(np.array([256, 1], "bfloat16"))
    then, otherwise = g.child(), g.child()
    one = np.array(1, "bfloat16")
    y = g.If(
        g.input(np.array(True)),
        then_branch=then.body(then.Sub(then.Add(x, one), x)),
        else_branch=otherwise.body(otherwise.Neg(x)),
    )
    assert_close(g.case(y).strict(), [np.array([0, 1], "bfloat16")], 0, 0)


def test_values_of_every_kind_travel_through_the_command():
    x = f32([[1, 2], [3, 4]])
    assert_close(node("Identity", x).run(), [x])
    assert_close(node("Identity", [x, x[0]]).run(), [[x, x[0]]])


@pytest.mark.parametrize("other", [f32([1, 2.01]), f32([[1, 2]]), np.array([1.0, 2.0]), None])
def test_another_value_shape_or_type_is_not_close(other):
    with pytest.raises(AssertionError):
        assert_close([f32([1, 2])], [other])


def test_the_library_exports_what_its_headers_declare():
    headers = "".join(path.read_text() for path in (ROOT / "include" / "ampc").glob("*.h"))
    declared = set(re.findall(r"^AMPC_API\b[^;(]*?(\w+)\(", headers, re.MULTILINE))
    listing = ["nm", "--dynamic", "--defined-only", AMPC.with_name("libampc.so")]
    lines = subprocess.check_output(listing, text=True).splitlines()
    assert declared and {line.split()[-1] for line in lines} == declared


@pytest.mark.parametrize(
    ("path", "include", "problem"),
    [
        ("src/ops/a.c", '"ir/ir.h"', None),
        ("src/ir/a.c", '"../ops/op.h"', "src/ir may not include ../ops/op.h"),
        ("runtime/a.c", '"passes/passes.h"', "runtime may not include passes/passes.h"),
        ("src/cli/a.c", '"ir/ir.h"', "src/cli may not include ir/ir.h"),
        ("runtime/dnnl/a.c", "<oneapi/dnnl/dnnl.h>", None),
        ("runtime/a.c", "<dnnl.h>", "only runtime/dnnl may see dnnl.h"),
        ("src/data/a.c", '"onnx/inner.h"', "only src/onnx may see onnx.pb-c.h"),
        ("passes/a.c", '"runtime/cpu/b.h"', "passes may not include runtime/cpu/b.h"),
        ("runtime/dnnl/a.c", '"../cpu/b.h"', "runtime/dnnl may not include ../cpu/b.h"),
        ("runtime/a.c", '"cpu/b.h"', None),
        ("runtime/cpu/a.c", "<immintrin.h>", None),
        ("src/base/half.c", "<arm_neon.h>", None),
        ("src/ops/a.c", "<arm_neon.h>", "only runtime/cpu and src/base/half.c may see arm_neon.h"),
        ("src/report/a.c", '"train/b.h"', None),
        ("src/compile/a.c", '"train/b.h"', "src/compile may not include train/b.h"),
        ("src/check/a.c", '"train/b.h"', "src/check may not include train/b.h"),
        ("src/train/a.c", "<a.h> // as ampc_version() says", None),
        ("src/train/a.c", "<a.h>\nf(ampc_version());", "src/train may not call ampc_version"),
    ],
)
def test_layering(path, include, problem, tmp_path, monkeypatch):
    files = dict.fromkeys(["src/ir/ir.h", "src/ops/op.h", "passes/passes.h"], "")
    files |= dict.fromkeys(["runtime/cpu/b.h", "src/train/b.h"], "")
    files |= {"src/onnx/inner.h": '#include "onnx.pb-c.h"', path: f"#include {include}"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(check_layering, "ROOT", tmp_path.resolve())
    found = list(check_layering.violations(tmp_path.resolve() / path))
    assert found == ([problem] if problem else [])
