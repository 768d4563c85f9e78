"""The changes to a shared library's symbols for which patchelf has no flag."""

from __future__ import annotations

import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

DYNAMIC_SYMBOLS, VERSIONS_DEFINED, VERSIONS_NEEDED = 11, 0x6FFFFFFD, 0x6FFFFFFE


class Section(NamedTuple):
    kind: int
    start: int
    size: int
    link: int  # the section that holds its names


def read(library: Path) -> tuple[bytearray, list[Section]]:
    image = bytearray(library.read_bytes())
    if image[:6] != b"\x7fELF\x02\x01":
        sys.exit(f"{library} is not a 64-bit little-endian ELF file")
    table, entry_size, count = struct.unpack_from("<Q10xHH", image, 0x28)
    places = range(table, table + count * entry_size, entry_size)
    return image, [Section(*struct.unpack_from("<4xI16xQQI", image, place)) for place in places]


def unshare_symbols(library: Path) -> None:
    """Make GNU_UNIQUE symbols ordinary.

    The loader merges those by name across the process, RTLD_LOCAL or not. Two copies of libstdc++
    would then share the numbers of some locale facets but not of others, and crash in `<<`.
    """
    symbol_size, info_offset, unique, ordinary = 24, 4, 10, 1
    image, sections = read(library)
    for kind, start, size, _ in sections:
        if kind == DYNAMIC_SYMBOLS:
            for info in range(start + info_offset, start + size, symbol_size):
                if image[info] >> 4 == unique:
                    image[info] = ordinary << 4 | image[info] & 0xF
    library.write_bytes(image)


def word(image: bytearray, place: int) -> int:
    return int.from_bytes(image[place : place + 4], "little")


def string(image: bytearray, place: int) -> bytes:
    return bytes(image[place : image.index(0, place)])


def chain(image: bytearray, place: int, next_offset: int) -> Iterator[int]:
    """The places of records that each tell the distance to the next."""
    yield place
    while distance := word(image, place + next_offset):
        place += distance
        yield place


def name_hash(name: bytes) -> int:
    """System V's."""
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ value >> 24 & 0xF0) & 0x0FFFFFFF
    return value


def versions_of(
    library: Path, image: bytearray, sections: list[Section], owner: str
) -> Iterator[tuple[int, int]]:
    """Where the library has the name and the hash of each of the owner's versions."""
    for kind, start, _, link in sections:
        if kind == VERSIONS_DEFINED and library.name == owner:
            for version in list(chain(image, start, 16))[1:]:  # the first is the file's name
                name = word(image, version + word(image, version + 12))
                yield sections[link].start + name, version + 8
        elif kind == VERSIONS_NEEDED:
            names = sections[link].start
            for need in chain(image, start, 12):
                if string(image, names + word(image, need + 4)) == owner.encode():
                    for version in chain(image, need + word(image, need + 8), 12):
                        yield names + word(image, version + 8), version


def make_versions_private(library: Path, owner: str) -> None:
    """Put the symbol versions that `owner` defines in lower case, in itself or in a user of it.

    Otherwise they read as demands on the system's library of those versions, to auditwheel too.
    """
    image, sections = read(library)
    for place, hash_place in list(versions_of(library, image, sections, owner)):
        name = string(image, place).lower()
        image[place : place + len(name)] = name
        struct.pack_into("<I", image, hash_place, name_hash(name))
    library.write_bytes(image)
