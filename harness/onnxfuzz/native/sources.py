"""The source files that a user names, by patterns or by a diff, and the code that a build has of them."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from onnxfuzz.native.atlas import Atlas
from onnxfuzz.targets import source_tree

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_HEADER = re.compile(r'^(?:---|\+\+\+|rename from|rename to) "?(?:[abciow12]/)?([^\t\r\n"]+)', re.MULTILINE)
_SUFFIX = re.compile(r"\.(cc|cpp|c|h|hpp|inc)$")
_LAST_WORD = re.compile(r"_[^_/]+\.\w+$")


class Sources(NamedTuple):
    atlas: Atlas  # with any guess that the patterns led to
    files: set[str]
    unknown: list[str]  # the patterns of which the build has no known code


def sources_named(atlas: Atlas, patterns: Iterable[str], *, with_partners: bool = False) -> Sources:
    """A header and the file that implements it are partners. One stands in for the other if that left no trace.

    Failing that, `pool_functors.h` has the partners of `pool.cc`.
    """
    files, unknown = set[str](), []
    for given in patterns:
        pattern = source_tree.relative_path("/" + given.replace("\\", "/").removeprefix("./")).lstrip("/")
        if _SUFFIX.search(pattern) or not atlas.files_matching(pattern):
            atlas = atlas.with_guess(pattern)
        found = atlas.files_matching(pattern)
        if with_partners or not found:
            found |= atlas.files_matching(_SUFFIX.sub(".*", pattern))
        if with_partners and not found and (kin := _LAST_WORD.sub(".cc", pattern)) != pattern:
            atlas, found, _ = sources_named(atlas, [kin], with_partners=True)
        files |= found
        unknown += [given] * (not found)
    return Sources(atlas, files, unknown)


def files_in_diff(content: bytes) -> list[str]:
    """Those that a unified diff changes, in the encoding that any shell saves it in."""
    text = _COLOUR.sub("", content.decode(json.detect_encoding(content), "replace"))
    return [path for path in dict.fromkeys(each.strip() for each in _HEADER.findall(text)) if path != "/dev/null"]


def is_native_source(path: str) -> bool:
    return bool(_SUFFIX.search(path)) or path.endswith((".S", ".asm"))
