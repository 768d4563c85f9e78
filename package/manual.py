#!/usr/bin/env python3
"""manual.py AMPC PAGE.in COMPLETION.in PAGE COMPLETION: fill both in from the command's help."""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

FLAG = re.compile(r" +(?:(-\w), )?(--[\w-]+)(?: (\S+))?  +(.+)")
FILE_VALUES = {"FILE", "DATA", "OUT"}


class Flag(NamedTuple):
    letter: str | None
    name: str
    value: str | None
    help: str


class Command(NamedTuple):
    name: str
    synopsis: str
    summary: str
    groups: list[tuple[str, list[Flag]]]

    @property
    def flags(self) -> list[Flag]:
        return [flag for _, flags in self.groups for flag in flags]


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def read_group(paragraph: str) -> tuple[str, list[Flag]]:
    lines = paragraph.splitlines()
    title = "" if lines[0].startswith(" ") else lines.pop(0).rstrip(":")
    flags = []
    for line in lines:
        match = FLAG.fullmatch(line)
        if not match:
            sys.exit(f"manual.py: this line of the help describes no flag: {line}")
        flags.append(Flag(*match.groups()))
    return title, flags


def read_commands(ampc: str) -> list[Command]:
    commands = []
    for name in re.findall(r"^  (\w+)  ", output_of(ampc, "--help"), re.MULTILINE):
        usage, summary, *groups = output_of(ampc, name, "--help").split("\n\n")
        synopsis = usage.removeprefix(f"usage: ampc {name} ")
        commands.append(Command(name, synopsis, summary, list(map(read_group, groups))))
    return commands


def roff(text: str) -> str:
    return r"\&" + text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")


def roff_flags(flags: list[Flag]) -> str:
    lines = []
    for flag in flags:
        names = ", ".join(rf"\fB{roff(name)}\fR" for name in (flag.letter, flag.name) if name)
        value = rf" \fI{roff(flag.value)}\fR" if flag.value else ""
        lines += [".TP", names + value, roff(flag.help)]
    return "\n".join(lines)


def page_parts(commands: list[Command]) -> dict[str, str]:
    common = commands[0].groups[-1]
    synopses, sections = [], []
    for command in commands:
        synopses.append(f".B ampc {command.name}\n{roff(command.synopsis)}\n.br")
        sections += [f".SS {command.name}", roff(command.summary)]
        for title, flags in command.groups:
            if (title, flags) != common:
                sections += [f".PP\n{roff(title)}:"] * bool(title) + [roff_flags(flags)]
    return {
        "SYNOPSIS": "\n".join(synopses),
        "COMMANDS": "\n".join(sections),
        "COMMON": roff_flags(common[1]),
    }


def choices(flag: Flag) -> list[str]:
    """The words of a help such as "the half type: fp16 (the default) or bf16"."""
    text = re.split(r" for |;", re.sub(r" \(.*?\)", "", flag.help))[0].rpartition(": ")[2]
    *first, last = re.split(r", or |, | or ", text)
    if not first or any(" " in word for word in first):
        return []
    return first if " " in last else [*first, last]  # as in "none or a number"


def completion_parts(commands: list[Command]) -> dict[str, str]:
    flags, values = [], []
    for command in commands:
        flags.append(f"    {command.name}) flags='{' '.join(f.name for f in command.flags)}' ;;")
        for flag in command.flags:
            if flag.value and flag.value not in FILE_VALUES and "." not in flag.value:
                values.append(
                    f"    '{command.name} {flag.name}') words='{' '.join(choices(flag))}' ;;"
                )
    return {
        "NAMES": " ".join(command.name for command in commands),
        "FLAGS": "\n".join(flags).lstrip(),
        "VALUES": "\n".join(values).lstrip(),
    }


def main(ampc: str, *paths: str) -> None:
    ampc = str(Path(ampc).absolute())
    commands = read_commands(ampc)
    parts = page_parts(commands) | completion_parts(commands)
    parts["VERSION"] = output_of(ampc, "--version").strip()
    for template, out in zip(paths[:2], paths[2:]):  # noqa: B905, since Python 3.9 has no `strict`
        text = re.sub(r"@([A-Z]+)@", lambda match: parts[match[1]], Path(template).read_text())
        Path(out).write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
