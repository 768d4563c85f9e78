"""`meson install` from the build that is there. tests/routes builds from scratch."""

import re
import subprocess

import pytest

import installation
from installation import BUILD, EXAMPLE, call
from support import IS_SANITIZED, ROOT, ampc

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a sanitized library needs a sanitized host")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    staged = tmp_path_factory.mktemp("installed")
    call("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", staged)
    (command,) = staged.rglob("bin/ampc")
    description = only(staged, "ampc.pc")
    description.write_text(description.read_text().replace("prefix=", f"prefix={staged}", 1))
    return command.parents[1]


def only(prefix, pattern):
    (path,) = prefix.rglob(pattern)
    return path


def helps():
    names = re.findall(r"^  (\w+)  ", ampc("--help").stdout, re.MULTILINE)
    assert {"convert", "run"} <= set(names)
    return {name: ampc(name, "--help").stdout for name in names}


def flags_in(text):
    return re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.MULTILINE)


def test_the_command_needs_nothing_of_the_checkout(prefix, tmp_path):
    installation.assert_stands_alone(prefix / "bin" / "ampc", prefix)
    installation.assert_command_works(prefix / "bin" / "ampc", tmp_path)
    for path in prefix.rglob("*"):
        if path.suffix in (".so", ".pc") or path.parent.name == "bin":
            text = path.read_text() if path.suffix == ".pc" else call("readelf", "-d", path)
            assert str(ROOT) not in text and ".deps" not in text


def test_the_shared_library_has_a_soname_and_all_headers(prefix):
    assert "soname: [libampc.so.0]" in call("readelf", "-d", only(prefix, "libampc.so.0"))
    installed = {path.name for path in (prefix / "include" / "ampc").iterdir()}
    assert installed == {path.name for path in (ROOT / "include" / "ampc").iterdir()}


def test_c_and_cxx_hosts_need_pkg_config_alone(prefix, tmp_path):
    installation.assert_hosts_work(prefix, tmp_path)


def test_a_static_host_may_define_every_internal_name(prefix, tmp_path):
    symbols = call("nm", "--extern-only", "--defined-only", BUILD / "libampc_internals.a")
    names = set(re.findall(r"^\w+ \w (?!ampc_)(\w+)$", symbols, re.MULTILINE))
    assert {"fail", "arena_free"} <= names
    (tmp_path / "clash.c").write_text("".join(f"int {name} = 1;\n" for name in names))
    flags = installation.pkg_config(prefix, "--static")
    flags[flags.index("-lampc")] = "-l:libampc.a"
    host = tmp_path / "host"
    call("cc", "-w", EXAMPLE, tmp_path / "clash.c", "-o", host, *flags)
    assert "libampc.so.0" not in installation.libraries_of(host)
    installation.assert_stands_alone(host, prefix)
    installation.assert_example_works(host)


def test_the_man_page_has_every_command_and_flag(prefix):
    command = ["man", "--warnings", "--local-file", only(prefix, "ampc.1")]
    env = {"PATH": "/usr/bin:/bin", "LC_ALL": "C", "MANWIDTH": "400"}
    done = subprocess.run(command, capture_output=True, text=True, env=env, check=True)
    assert not done.stderr
    common = done.stdout.partition("FLAGS OF EVERY COMMAND")[2]
    for name, text in helps().items():
        section = re.search(rf"^   {name}\n(.*?)^ {{0,3}}\S", done.stdout, re.M | re.S)[1]
        assert flags_in(section) + flags_in(common) == flags_in(text)
    for example in re.findall(r"^ +ampc (\w+) \S+\.onnx(.*)", done.stdout, re.MULTILINE):
        assert set(re.findall(r"--[\w-]+", example[1])) <= set(flags_in(helps()[example[0]]))


def complete(prefix, *words):
    script = """
        source "$0"
        COMP_WORDS=(ampc "$@") COMP_CWORD=$#
        _ampc
        echo "${COMPREPLY[@]}"
    """
    return call("bash", "-c", script, only(prefix, "completions/ampc"), *words).split()


def test_completion_offers_commands_flags_and_choices(prefix):
    assert complete(prefix, "") == [*helps(), "--help", "--version"]
    for name, text in helps().items():
        assert complete(prefix, name, "model.onnx", "--") == flags_in(text)
    assert complete(prefix, "convert", "--half-i") == ["--half-inputs"]
    assert complete(prefix, "convert", "--dtype", "") == ["fp16", "bf16"]
    assert complete(prefix, "run", "--dtype", "") == ["fp16", "bf16", "auto"]
    assert complete(prefix, "train", "--arithmetic", "") == ["auto", "fp32", "half"]
    assert complete(prefix, "convert", "--dtype", "=", "b") == ["bf16"]
    losses = ["mse", "cross-entropy", "next-token", "bce", "model"]
    assert complete(prefix, "train", "--loss", "") == losses
    assert complete(prefix, "train", "--optimizer", "ad") == ["adam", "adamw"]
    assert complete(prefix, "convert", "-o", "") == []  # so bash offers files
