"""The classes that a library's run-time type information describes, and their virtual functions."""

import itertools
import re
from collections import defaultdict
from functools import cache

from onnxfuzz.native.cxx_names import demangle, plain_name
from onnxfuzz.native.library import Library

_TYPE_NAME = re.compile(r"\*?((N|Z|St|\d+[A-Za-z_])[\w.$]+)")
_WORD = 8


class Classes:
    """A class is known by the address of its type record: a pointer out of the library, its name, then its bases."""

    def __init__(self, library: Library) -> None:
        self._pointers = pointers = library.pointers
        self.names = {
            place - _WORD: plain_name(demangle(found[1]))
            for place, target in pointers.items()
            if pointers.get(place - _WORD) == 0 and (found := _TYPE_NAME.fullmatch(library.text_at(target)))
        }
        self.lineage = cache(self._lineage)
        # A table of virtual functions follows a pointer to its class's record.
        self.slots: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # by function: class and position
        self._tables: dict[int, list[int]] = {}
        self.table_owners: dict[int, int] = {}  # by the address that a constructor stores in its object
        functions = {0, *library.starts.tolist()}
        for place, record in sorted(pointers.items()):
            # Any later table of a class is for a second base.
            if record in self.names and record not in self._tables and place - _WORD not in pointers:
                table: list[int] = []
                for at in itertools.count(place + _WORD, _WORD):
                    # An abstract class leaves its two destructors empty.
                    entry = pointers.get(at, 0 if len(table) < 2 else None)
                    if entry not in functions or at in self.names:
                        break
                    table.append(entry or 0)
                if any(table):
                    self._tables[record], self.table_owners[place + _WORD] = table, record
        self._shortest: dict[int, int] = {}  # of the tables of a class and those derived from it
        for record, table in self._tables.items():
            for position, function in enumerate(table):
                if function:
                    self.slots[function].append((record, position))
            for base in self.lineage(record):
                self._shortest[base] = min(len(table), self._shortest.get(base, len(table)))

    def declarer(self, record: int, position: int) -> int:
        """The first class in a lineage to have a virtual function at this position."""
        return next((base for base in reversed(self.lineage(record)) if position < self._shortest[base]), record)

    def _lineage(self, record: int) -> tuple[int, ...]:
        """The class, its first base, and so on. A record of several bases has a word of counts before them."""
        after = record + 2 * _WORD
        base = self._pointers.get(after if after in self._pointers else after + _WORD)
        return (record, *self.lineage(base)) if base in self.names and base != record else (record,)

    def definer(self, function: int) -> tuple[int, int] | None:
        """The class that defines a virtual function, and its position. None if unrelated classes share the code."""
        slots = self.slots[function]
        position = slots[0][1]
        for record in self.lineage(slots[0][0]):
            if all(at == position and record in self.lineage(each) for each, at in slots):
                table = self._tables.get(record)
                overridden = table and table[position : position + 1] != [function]
                return None if overridden else (record, position)
        return None
