"""Time SmolLM2-135M on ampc, onnxruntime and llama.cpp: a prompt, and the tokens after it."""

import argparse
import importlib
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common import BUILD, describe_machine, in_turns, measure_limits, print_row, ratios, spread
from engines import import_from_build, peak_resident_bytes
from workloads import MADE, onnx_file

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "The lighthouse keeper climbed the stairs every evening, and counted {} boats. "
NEW_TOKENS = 33  # the first is the prompt's

# Starts anew on a prompt, and returns a function that gives each next token greedily.
Start = Callable[[list[int]], Callable[[], int]]


def open_ampc(path: Path, threads: int, room: int) -> Start:
    decoder = import_from_build(BUILD).Decoder(path, threads=threads)
    return lambda prompt: decoder.stream(prompt, max_tokens=room, stop=[]).__next__


def open_onnxruntime(path: Path, threads: int, room: int) -> Start:
    library = importlib.import_module("onnxruntime")
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    session = library.InferenceSession(path, options, ["CPUExecutionProvider"])
    pasts = [port for port in session.get_inputs() if port.name.startswith("past")]

    def start(prompt: list[int]) -> Callable[[], int]:
        cache = {p.name: np.zeros((1, p.shape[1], 0, p.shape[3]), "f") for p in pasts}
        ids, done = list(prompt), 0

        def step() -> int:
            nonlocal done
            inputs = {
                "input_ids": np.array([ids[done:]]),
                "attention_mask": np.ones((1, len(ids)), np.int64),
                "position_ids": np.arange(done, len(ids))[None],
            }
            logits, *presents = session.run(None, inputs | cache)
            cache.update(zip(cache, presents, strict=True))
            done = len(ids)
            ids.append(int(logits[0, -1].argmax()))
            return ids[-1]

        return step

    return start


def open_llama(path: Path, threads: int, room: int) -> Start:
    library = importlib.import_module("llama_cpp")
    settings = library.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = room, threads, threads
    library._logger.set_verbose(False)
    model = library.llama_model_load_from_file(bytes(path), library.llama_model_default_params())
    context = library.llama_init_from_model(model, settings)
    size = library.llama_vocab_n_tokens(library.llama_model_get_vocab(model))

    def start(prompt: list[int]) -> Callable[[], int]:
        library.llama_memory_clear(library.llama_get_memory(context), False)
        waiting = list(prompt)

        def step() -> int:
            tokens = (library.llama_token * len(waiting))(*waiting)
            if library.llama_decode(context, library.llama_batch_get_one(tokens, len(waiting))):
                raise RuntimeError("llama.cpp failed")
            logits = np.ctypeslib.as_array(library.llama_get_logits_ith(context, -1), (size,))
            waiting[:] = [int(logits.argmax())]
            return waiting[0]

        return step

    return start


def write_gguf(path: Path) -> None:
    """With fp16 matrices, and without a vocabulary, as it is fed ids."""
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config = json.loads(Path(hf_hub_download(SOURCE, "config.json")).read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    for add, key in [
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ]:
        add(config[key])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in load_file(hf_hub_download(SOURCE, "model.safetensors")).items():
        array = tensor.float().numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring features
            array = array.reshape(-1, 2, half_head, array.shape[1]).swapaxes(1, 2)
        array = array.reshape(tensor.shape).astype("f2" if tensor.ndim == 2 else "f4")
        writer.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file() -> Path:
    path = MADE / "smollm2.f16.gguf"
    if not path.exists():
        write_gguf(path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


class Turn(NamedTuple):
    prompt_seconds: float
    token_seconds: float  # the median
    peak_bytes: int
    ids: list[int]


Opener = Callable[[Path, int, int], Start]


def serve(pipe: Connection, opener: Opener, path: Path, threads: int, length: int) -> None:
    start = opener(path, threads, length + NEW_TOKENS)
    while prompt := pipe.recv():
        times, ids = [time.perf_counter()], []
        step = start(prompt)
        for _ in range(NEW_TOKENS):
            ids.append(step())
            times.append(time.perf_counter())
        del step
        first, *rest = np.diff(times).tolist()
        pipe.send(Turn(first, statistics.median(rest), peak_resident_bytes(), ids))


def launch(opener: Opener, path: Path, threads: int, length: int) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(theirs, opener, path, threads, length), daemon=True).start()
    return ours


def take_turn(pipe: Connection, prompt: list[int]) -> Turn:
    time.sleep(0.1)  # for the last engine's threads to stop spinning
    pipe.send(prompt)
    turn: Turn = pipe.recv()
    return turn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--length", type=int, default=1024, help="of the prompt")
    options = parser.parse_args()
    engines: dict[str, tuple[Opener, Path]] = {
        "ampc fp16": (open_ampc, onnx_file("smollm2", "fp16")),
        "onnxruntime fp32": (open_onnxruntime, onnx_file("smollm2")),
        "llama.cpp f16": (open_llama, gguf_file()),
    }
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(
        str(onnx_file("smollm2").with_name("tokenizer.json"))
    )
    text = "".join(map(TEXT.format, range(options.length)))
    prompt = tokenizer.encode(text).ids[: options.length]
    print(describe_machine("onnxruntime", "llama-cpp-python"))
    bandwidth = measure_limits(options.threads).bytes_read
    print(f"On {options.threads} threads, memory gives {bandwidth / 1e9:.0f} GB/s")

    pipes = [launch(*engine, options.threads, options.length) for engine in engines.values()]
    written = [take_turn(pipe, prompt).ids for pipe in pipes]
    for name, ids in zip(engines, written, strict=True):
        if ids[:8] != written[1][:8]:
            sys.exit(f"{name} writes {ids}, but onnxruntime {written[1]}")
    turns = in_turns(pipes, lambda pipe: take_turn(pipe, prompt), options.rounds)
    print(
        f"A ratio is that engine's figure over ampc's: median (range) of {options.rounds} rounds\n"
    )
    headings = f"A token after {options.length:,}, ms", "The prompt, ms", "Peak memory, MB"
    print_row("Engine", *(cell for name in headings for cell in (name, "Ratio")), is_heading=True)
    tables = [
        np.array([(1e3 * t.token_seconds, 1e3 * t.prompt_seconds, t.peak_bytes / 1e6) for t in own])
        for own in turns
    ]
    for name, table in zip(engines, tables, strict=True):
        cells = []
        for theirs, ours, digits in zip(table.T, tables[0].T, (1, 0, 0), strict=True):
            ratio = "" if table is tables[0] else spread(ratios(theirs, ours))
            cells += [f"{np.median(theirs):,.{digits}f}", ratio]
        print_row(name, *cells)
    for pipe in pipes:
        pipe.send(None)


if __name__ == "__main__":
    main()
