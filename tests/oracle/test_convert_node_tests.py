"""Every one of ONNX's node tests converts to a valid model, under any rules."""

import onnx
import pytest

from support import NODE_TESTS, ampc

SHARDS = 4
POLICIES = {
    "default": [],
    "all-allowed": ["--allow", "node:*", "--no-probe"],
    "all-allowed-bf16": ["--allow", "node:*", "--dtype", "bf16", "--no-probe"],
}


def is_valid(path):
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return False, error
    return True, None


def is_too_old(model):
    return any(opset.domain == "" and opset.version < 7 for opset in model.opset_import)


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("policy", POLICIES)
def test_node_tests_convert_to_valid_models(policy, shard, tmp_path):
    result, invalid, converted = tmp_path / "mixed.onnx", {}, 0
    for path in sorted(NODE_TESTS.glob("*/model.onnx"))[shard::SHARDS]:
        if is_too_old(onnx.load(path)) or not is_valid(path)[0]:
            continue
        ampc("convert", path, "-o", result, *POLICIES[policy])
        converted += 1
        valid, error = is_valid(result)
        if not valid:
            invalid[path.parent.name] = str(error)[:300]
    assert not invalid
    assert converted > 400
