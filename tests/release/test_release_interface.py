"""The release's declarations, flags, JSON keys, exit statuses and Python names all stay."""

import re
import subprocess

import pytest

import release
from release import MODEL, RECORDED, SAMPLE, lost
from support import AMPC, IS_SANITIZED, ROOT, ampc

DECLARATIONS = (RECORDED / "ampc.h").read_text()
CALLERS_ALLOCATE = "ampc_error", "ampc_tensor", "ampc_buffer"  # the other structs may grow
needs_plain_library = pytest.mark.skipif(
    IS_SANITIZED, reason="a sanitized library needs a sanitized host"
)


def compile_text(source, *flags):
    command = "cc", "-std=c11", "-Werror", "-I", ROOT / "include", "-xc", "-", *flags
    subprocess.run(command, input=source, text=True, check=True)


def test_every_function_is_exported():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", AMPC.parent / "libampc.so"])
    functions = set(re.findall(r"^AMPC_API [^(]*?(\w+)\(", DECLARATIONS, re.M))
    assert functions and not functions - set(listing.decode().split())


def test_functions_and_callbacks_keep_their_types():
    """C lets a declaration be repeated only with the same type."""
    repeated = re.findall(r"^(?:AMPC_API|typedef) [^{;]*;", DECLARATIONS, re.M)
    assert repeated
    compile_text("\n".join(["#include <ampc/ampc.h>", *repeated]), "-fsyntax-only")


def test_structs_keep_their_layout_and_enums_their_values():
    """The release's structs are declared again under other names, beside today's."""
    lines = ["#include <ampc/ampc.h>"]
    claims = [f"{name} == {n}" for name, n in re.findall(r"(AMPC_\w+) = (\d+)", DECLARATIONS)]
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", DECLARATIONS, re.S):
        lines.append(f"typedef struct {{{body}}} old_{name};")
        claims += [f"sizeof({name}) == sizeof(old_{name})"] * (name in CALLERS_ALLOCATE)
        for field in re.findall(r"(\w+)(?:\[\d+\])?[,;]", body):
            new, old = (f"__typeof__((({kind} *)0)->{field})" for kind in (name, f"old_{name}"))
            claims.append(f"__builtin_types_compatible_p({new}, {old})")
            claims.append(f"offsetof({name}, {field}) == offsetof(old_{name}, {field})")
    assert len(lines) > len(CALLERS_ALLOCATE)
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    compile_text("\n".join(lines), "-fsyntax-only")


@needs_plain_library
def test_a_program_built_against_the_release_runs(tmp_path):
    assert not lost("library_keys", release.library_keys(tmp_path))
    assert b"[libampc.so.0]" in subprocess.check_output(["readelf", "-d", tmp_path / "client"])


def test_every_command_keeps_its_flags():
    assert not lost("flags", release.flags())


def test_every_abbreviation_keeps_its_meaning():
    """The shortest of each flag. An empty value has the parser name a flag, and do no more."""
    lines = [line.split() for line in (RECORDED / "flags.txt").read_text().splitlines()]
    for command, flag, *value in (words for words in lines if words[1].startswith("--")):
        others = [words[1] for words in lines if words[0] == command and words[1] != flag]
        heads = (flag[:n] for n in range(3, len(flag)))
        short = next((h for h in heads if not any(o.startswith(h) for o in others)), flag)
        if value:
            assert f"{flag} needs a value" in ampc(command, f"{short}=", status=2).stderr
        else:
            ampc(command, short, "--help")


def test_every_document_keeps_its_keys(tmp_path):
    assert not lost("command_keys", release.command_keys(tmp_path))


@needs_plain_library
def test_python_keeps_its_names_and_arguments():
    assert not lost("python", release.python_names())


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        (0, ["--version"]),
        (0, ["check", MODEL, RECORDED / "fp16.onnx", "--input", SAMPLE]),
        (1, ["inspect", "absent.onnx"]),
        (1, ["inspect", SAMPLE]),
        (1, ["explain", MODEL, "--deny", "node:absent"]),
        (2, []),
        (2, ["absent"]),
        (2, ["convert", MODEL]),
        (2, ["explain", MODEL, "--absent"]),
        (2, ["explain", MODEL, "--dtype", "absent"]),
        (3, ["check", MODEL, RECORDED / "fp16.onnx", "--input", SAMPLE, "--tolerance", 1e-7]),
        (3, ["explain", MODEL, "--calibrate", SAMPLE, "--tolerance", 1e-7, "--allow", "Gemm"]),
    ],
)
def test_exit_statuses_keep_their_meaning(status, arguments):
    ampc(*arguments, status=status)
