"""Random valid graphs under random policies. AMPC_SEEDS=N tries more of them."""

import os
import random

import numpy as np
import onnx
import pytest

from random_graphs import random_case, random_flags
from support import ampc, onnxruntime_session


@pytest.mark.parametrize("seed", range(int(os.environ.get("AMPC_SEEDS", "60"))))
def test_a_random_graph(seed, tmp_path):
    rng = random.Random(seed)
    case = random_case(rng)
    flags = random_flags(rng, case.model)
    original, mixed, again, plan = (tmp_path / n for n in ("in", "mixed", "again", "plan"))
    original.write_bytes(case.model.SerializeToString())
    try:
        onnx.checker.check_model(case.model, full_check=True)
        onnxruntime_session(case.model, optimise=True).run(None, case.feeds)
    except Exception as error:  # such as a branch that reads an untyped value
        pytest.skip(f"the original is rejected: {error}")

    ampc("convert", original, "-o", mixed, "--save-plan", plan, *flags)
    model = onnx.load(mixed)
    onnx.checker.check_model(model, full_check=True)
    if "bf16" not in flags[1]:  # onnxruntime has no bf16 arithmetic
        half = {"x": case.feeds["x"].astype(np.float16)} if "--half-inputs" in flags else {}
        onnxruntime_session(model, optimise=True).run(None, {**case.feeds, **half})

    ampc("convert", original, "-o", again, "--plan", plan)
    assert again.read_bytes() == mixed.read_bytes(), "the plan replays differently"
    ampc("convert", mixed, "-o", again, *flags)
    assert again.read_bytes() == mixed.read_bytes(), "converting twice changes more"
