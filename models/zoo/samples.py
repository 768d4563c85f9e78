"""Twelve realistic inputs for each model, all small: to calibrate on, and to judge on."""

from pathlib import Path

import timm
import transformers
from timm.data.config import resolve_data_config
from timm.data.transforms_factory import create_transform

from . import speech, text, vision
from .testdata import Arrays, taken_by

GERMAN = {
    "The museum opens at nine and closes at five, except on Mondays.": (
        "Das Museum öffnet um neun und schließt um fünf, außer montags."
    ),
    "Could you tell me where the nearest pharmacy is?": (
        "Können Sie mir sagen, wo die nächste Apotheke ist?"
    ),
    "Heavy rain flooded several roads in the north, and two bridges were closed.": (
        "Starker Regen überflutete mehrere Straßen im Norden, und zwei Brücken wurden gesperrt."
    ),
    "She has played the cello since she was six.": "Sie spielt Cello, seit sie sechs ist.",
    "The committee will publish its report before the end of the year.": (
        "Der Ausschuss wird seinen Bericht vor Jahresende veröffentlichen."
    ),
    "Add the flour slowly, and stir until the batter is smooth.": (
        "Geben Sie das Mehl langsam dazu und rühren Sie, bis der Teig glatt ist."
    ),
    "Why did the program crash?": "Warum ist das Programm abgestürzt?",
    "Most of the ice on Earth lies in Antarctica, where it is up to four kilometres thick.": (
        "Das meiste Eis der Erde liegt in der Antarktis, wo es bis zu vier Kilometer dick ist."
    ),
    "Our flight was delayed, so we spent the night at the airport.": (
        "Unser Flug hatte Verspätung, also verbrachten wir die Nacht am Flughafen."
    ),
    "Prices fell for the third month in a row.": "Die Preise fielen den dritten Monat in Folge.",
    "Do not forget to water the plants!": "Vergiss nicht, die Pflanzen zu gießen!",
    "The old man repaired clocks in a small shop behind the church.": (
        "Der alte Mann reparierte Uhren in einem kleinen Laden hinter der Kirche."
    ),
}
SENTENCES = list(GERMAN)
PHOTOGRAPHS = [
    *("astronaut", "brick", "chelsea", "clock", "coins", "hubble_deep_field", "retina", "text"),
    *("camera", "coffee", "immunohistochemistry", "rocket"),
]


def sentences(source: str, _model: Path) -> list[Arrays]:
    return [text.tokenize(source, [sentence]) for sentence in SENTENCES]


def translations(source: str, _model: Path) -> list[Arrays]:
    start = transformers.AutoConfig.from_pretrained(source).decoder_start_token_id
    return [text.translations(source, dict([pair]), start) for pair in GERMAN.items()]


def decoder_steps(source: str, model: Path) -> list[Arrays]:
    """By turns a whole prompt, and the token after one."""
    config = transformers.AutoConfig.from_pretrained(source)
    samples = [
        text.second_step(source, model, s) if i % 2 else text.first_step(source, config, [s])
        for i, s in enumerate(SENTENCES)
    ]
    return [taken_by(model, sample) for sample in samples]


def timm_images(source: str, _model: Path) -> list[Arrays]:
    config, _, _ = timm.models.load_model_config_from_hf(source)
    transform = create_transform(**resolve_data_config(pretrained_cfg=config))  # type: ignore[no-untyped-call]
    return [{"pixel_values": transform(p).numpy()[None]} for p in vision.photographs(*PHOTOGRAPHS)]


def images(source: str, _model: Path) -> list[Arrays]:
    return [vision.preprocess(source, name) for name in PHOTOGRAPHS]


def scenes(source: str, _model: Path) -> list[Arrays]:
    size = {"shortest_edge": 320, "longest_edge": 512}
    return [vision.preprocess(source, name, size=size) for name in PHOTOGRAPHS]


def transcriptions(source: str, _model: Path) -> list[Arrays]:
    return [speech.transcriptions(source, [sentence]) for sentence in SENTENCES]


def utterances(source: str, _model: Path) -> list[Arrays]:
    return [speech.piper_input(source, sentence) for sentence in SENTENCES]


def styled_utterances(source: str, _model: Path) -> list[Arrays]:
    return [speech.kokoro_input(source, sentence) for sentence in SENTENCES]
