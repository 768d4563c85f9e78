"""Models after onnxruntime's optimisers and quantisers, most made from another recipe's file."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model

from . import samples, text, vision
from .testdata import CALIBRATION_SAMPLES, Arrays


def minilm_fused(source: str, path: Path) -> Arrays:
    sample = text.minilm(source, path)
    optimize_model(str(path), "bert", opt_level=0).save_model_to_file(str(path))
    return sample


def gpt2_fused(source: str, path: Path) -> Arrays:
    sample = text.gpt2(source, path)
    fused = optimize_model(str(path), "gpt2", num_heads=12, hidden_size=768, opt_level=0)
    fused.save_model_to_file(str(path))
    return sample


def resnet_fused(source: str, path: Path) -> Arrays:
    sample = vision.resnet_with_batch_norm(source, path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    return sample


def minilm_fp16(source: str, path: Path) -> Arrays:
    sample = text.minilm(source, path)
    half = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    OnnxModel(half).save_model_to_file(str(path))  # which sorts the casts into place
    return sample


def minilm_int8(source: str, path: Path) -> Arrays:
    shutil.copyfile(hf_hub_download(source, "onnx/model_quantized.onnx"), path)
    return text.tokenize(source, text.SENTENCES)


def minilm_int4(source: str, path: Path) -> Arrays:
    """Only the products' weights are quantised, each behind a DequantizeLinear."""
    sample = text.minilm(source, path)
    model = onnx.version_converter.convert_version(onnx.load(path), 21)  # the first with 4 bits
    model.ir_version = 10
    quantiser = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, quant_format=quantization.QuantFormat.QDQ
    )
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))
    return sample


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Iterable[Arrays]) -> None:
        self.inputs = iter(inputs)

    def get_next(self) -> Arrays | None:
        return next(self.inputs, None)


def resnet_qdq(source: str, path: Path) -> Arrays:
    sample = vision.resnet_folded(source, path)
    reader = Reader(samples.timm_images(source, path)[:CALIBRATION_SAMPLES])
    quantization.quantize_static(path, path, reader, per_channel=True)
    return sample
