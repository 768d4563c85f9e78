"""clients.py HOW CLIENT FOLDER: uses a package that was written for onnxruntime.

It saves what the package answers as FOLDER/answers.npz. HOW is `onnxruntime`, `edited` for a copy
of the package whose imports name ampc, or `replaced` for ampc.replace_onnxruntime().
"""

import importlib.util
import re
import shutil
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
SENTENCES = [
    "Half precision makes a model half the size.",
    "The invoice of 1,250 dollars is due on 31 March.",
    "A quick brown fox jumps over the lazy dog",
]
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def swap_imports(package: str, folder: Path) -> None:
    (source,) = importlib.util.find_spec(package).submodule_search_locations
    copy = Path(shutil.copytree(source, folder / package))
    for file in copy.rglob("*.py"):
        text = re.sub(
            r"import onnxruntime$", "import ampc as onnxruntime", file.read_text(), flags=re.M
        )
        file.write_text(re.sub(r"^( *(?:import|from)) onnxruntime\b", r"\1 ampc", text, flags=re.M))
    sys.path.insert(0, str(folder))
    # Empty, so that an import which was missed fails. RapidOCR asks whether it is installed.
    sys.modules["onnxruntime"] = importlib.util.module_from_spec(ModuleSpec("onnxruntime", None))


def magika(folder):
    from magika import Magika

    frozen = ROOT / "tests" / "release" / "0.1.0"
    names = "ampc.h", "flags.txt", "fp16.jsonl", "fp16.plan.json", "model.onnx", "data.npz"
    results = Magika().identify_paths([frozen / name for name in names])
    return {"labels": [str(r.dl.label) for r in results], "scores": [r.score for r in results]}


def rapidocr(folder):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (960, 320), "white")
    for row, sentence in enumerate(SENTENCES):
        ImageDraw.Draw(page).text(
            (30, 40 + 90 * row), sentence, "black", ImageFont.load_default(36)
        )
    result = RapidOCR()(page)
    assert "quick brown fox" in result.txts[-1]
    return {"texts": result.txts, "boxes": result.boxes, "scores": result.scores}


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, cache_dir=str(Path(sys.prefix, "fastembed")), threads=2)
    return {"embeddings": list(model.embed(SENTENCES * 3, batch_size=4))}


def piper(folder):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    repository, file = VOICE
    voice = PiperVoice.load(*(hf_hub_download(repository, file + end) for end in ("", ".json")))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = voice.synthesize(" ".join(SENTENCES[:2]), without_noise)
    return {"audio": np.concatenate([chunk.audio_float_array for chunk in chunks])}


def faster_whisper(folder):
    """Its voice detector, on Piper's speech between silences."""
    from faster_whisper import vad

    speech = np.load(folder.parent / "piper-onnxruntime" / "answers.npz")["audio"]
    speech = np.interp(np.arange(0, len(speech), 22050 / 16000), np.arange(len(speech)), speech)
    audio = np.concatenate([np.zeros(48000), speech, np.zeros(64000), speech]).astype(np.float32)
    spans = [[span["start"], span["end"]] for span in vad.get_speech_timestamps(audio)]
    assert len(spans) == 2
    return {"spans": spans, "scores": vad.get_vad_model()(audio[: len(audio) // 512 * 512])}


if __name__ == "__main__":
    how, client, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    if how == "edited":
        swap_imports(client, folder)
    elif how == "replaced":
        import ampc

        ampc.replace_onnxruntime()
    np.savez(folder / "answers.npz", **globals()[client](folder))
    assert ("onnxruntime_pybind" in Path("/proc/self/maps").read_text()) == (how == "onnxruntime")
