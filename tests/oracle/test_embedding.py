"""The C API as a program meets it: its headers, what it promises, the examples and the guide."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import AMPC, IS_SANITIZED, ROOT, ampc

BUILD = AMPC.parent
DIGITS = ROOT / "models" / "digits.onnx"
WARNINGS = "-Wall", "-Wextra", "-pedantic-errors", "-Werror"
LANGUAGES = {"c99": ("cc", "-std=c99", "-xc"), "c++11": ("c++", "-std=c++11", "-xc++")}

# A program that was built against any release relies on these.
PROMISES = """
#include <ampc/ampc.h>
#define AT(type, field, offset) _Static_assert(offsetof(type, field) == offset, #type "." #field);
AT(ampc_error, status, 0) AT(ampc_error, message, 4)
AT(ampc_buffer, name, 0) AT(ampc_buffer, data, 8) AT(ampc_buffer, size, 16)
AT(ampc_tensor, name, 0) AT(ampc_tensor, dtype, 8) AT(ampc_tensor, rank, 16)
AT(ampc_tensor, dims, 24) AT(ampc_tensor, data, 32) AT(ampc_tensor, kind, 40)
_Static_assert(sizeof(ampc_error) == 2052 && sizeof(ampc_buffer) == 24 && sizeof(ampc_tensor) == 48,
               "callers allocate these");
AT(ampc_port, name, 0) AT(ampc_port, dtype, 8) AT(ampc_port, rank, 12) AT(ampc_port, dims, 16)
AT(ampc_port, symbols, 24) AT(ampc_port, is_sequence, 32) AT(ampc_port, may_omit, 36)
AT(ampc_step, step, 0) AT(ampc_step, steps, 8) AT(ampc_step, loss, 16) AT(ampc_step, scale, 24)
AT(ampc_step, learning_rate, 32) AT(ampc_step, gradient_norm, 40) AT(ampc_step, skipped, 48)
AT(ampc_step, overflow, 56) AT(ampc_step, validation_loss, 64)
AT(ampc_step, validation_accuracy, 72)
"""

GUIDE_USER = """
#include <assert.h>
#include <string.h>

int main(int argc, char **argv) {
    static char onnx[1 << 20];
    float pixels[2 * 64] = {0}, scores[2 * 10];
    for (int row = 0; row < 16; row++)
        pixels[8 * row + 3] = pixels[8 * row + 4] = 1;
    ampc_error error;
    assert(argc == 3 && !open_session("absent.onnx", &error) && error.status == AMPC_IO);
    ampc_session *session = open_session(argv[1], &error);
    print_inputs(session);
    assert(read_digit(session, pixels, &error) == 1);

    ampc_options *options = limits("100", &error), *hurried = limits("1e-9", &error);
    assert(score(session, hurried, pixels, 2, scores, sizeof scores, &error) == AMPC_TIMEOUT);
    assert(score(session, options, pixels, 2, scores, 79, &error) == AMPC_INVALID);
    assert(!score(session, options, pixels, 2, scores, sizeof scores, &error) && scores[11] > 0.9);
    ampc_options_cancel(options);
    assert(score(session, options, pixels, 2, scores, sizeof scores, &error) == AMPC_CANCELLED);
    ampc_options_free(options);
    ampc_options_free(hurried);
    ampc_session_free(session);

    FILE *in = fopen(argv[1], "rb"), *out = fopen(argv[2], "wb");
    void *half = NULL;
    size_t size = fread(onnx, 1, sizeof onnx, in), half_size = 0;
    assert(!convert(onnx, size, &half, &half_size, &error));
    fwrite(half, 1, half_size, out);
    ampc_bytes_free(half);
    return fclose(in) || fclose(out);
}
"""


def compile_text(language, source, *flags):
    command = *LANGUAGES[language], *WARNINGS, "-I", ROOT / "include", "-", *flags
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_header_stands_alone(language):
    for header in (ROOT / "include" / "ampc").glob("*.h"):
        compile_text(language, f"#include <ampc/{header.name}>\n", "-fsyntax-only")


def test_structs_keep_their_layout():
    compile_text("c99", PROMISES, "-std=c11", "-fsyntax-only")


def test_the_exported_symbols_are_the_promised_ones():
    listing = subprocess.check_output(
        ["nm", "-D", "--defined-only", BUILD / "libampc.so"], text=True
    )
    promised = Path(__file__).with_name("exported_symbols.txt").read_text().split()
    assert sorted(line.split()[-1] for line in listing.splitlines()) == sorted(promised)
    assert all(name.startswith("ampc_") for name in promised)


@pytest.mark.skipif(IS_SANITIZED, reason="the library then needs a sanitized program")
@pytest.mark.parametrize("language", LANGUAGES)
def test_the_guides_code_works(language, tmp_path):
    blocks = re.findall(r"^```c\n(.*?)^```", (ROOT / "docs/embedding.md").read_text(), re.M | re.S)
    program, half, expected = tmp_path / "guide", tmp_path / "half.onnx", tmp_path / "expected.onnx"
    linking = "-o", program, "-L", BUILD, "-lampc", f"-Wl,-rpath,{BUILD}"
    compile_text(language, "".join(blocks) + GUIDE_USER, *linking)
    assert subprocess.check_output([program, DIGITS, half], text=True) == "image: fp32 of rank 4\n"
    ampc("convert", DIGITS, "-o", expected)
    assert half.read_bytes() == expected.read_bytes()


def test_the_example_reads_its_digit():
    program = BUILD / "examples" / "infer"
    printed = subprocess.check_output([program, DIGITS], text=True)
    scores = [float(line.split()[-1]) for line in printed.splitlines()]
    assert len(scores) == 10 and np.argmax(scores) == 1
    failed = subprocess.run([program, "absent.onnx"], capture_output=True, text=True)
    assert failed.returncode == 1 and "absent.onnx: cannot open" in failed.stderr
