"""Name a library's functions from what stripping leaves: the texts in its checks, and its classes."""

from collections import Counter, defaultdict
from typing import NamedTuple

from onnxfuzz.native.classes import Classes
from onnxfuzz.native.cxx_names import plain_name, symbol_name
from onnxfuzz.native.library import Library
from onnxfuzz.targets import source_tree

_HEADERS = (".h", ".hpp", ".inc")
# A check passes its file and its function to one call, so the two are loaded within this many bytes.
_SAME_CHECK = 64
_CALLER_ROUNDS = 4


class Naming(NamedTuple):
    function: str | None = None
    file: str | None = None
    kernel: str | None = None
    guess: bool = False


class _Checks:
    """The files and functions that each function's checks mention. Some belong to code that was inlined into it."""

    def __init__(self, library: Library) -> None:
        texts = {target: library.text_at(target) for target in {each[2] for each in library.addresses_taken}}
        files = {
            at: source_tree.relative_path(text) for at, text in texts.items() if source_tree.SOURCE_FILE.fullmatch(text)
        }
        names = {at: plain_name(text) for at, text in texts.items() if source_tree.FUNCTION_TEXT.fullmatch(text)}
        self.files: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self.names: defaultdict[int, Counter[str]] = defaultdict(Counter)
        homes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        users = defaultdict(set)
        mentions = [each for each in library.addresses_taken if each[2] in files or each[2] in names]
        for index, (function, place, target) in enumerate(mentions):
            if target in files:
                self.files[function][files[target]] += 1
                continue
            self.names[function][names[target]] += 1
            users[target].add(function)
            for _, near, other in mentions[max(index - 1, 0) : index + 2]:
                if other in files and abs(near - place) < _SAME_CHECK:
                    homes[names[target]][files[other]] += 1
        self.home = {name: counted.most_common(1)[0][0] for name, counted in homes.items()}
        # The names that no other function mentions, which are less likely to have been inlined.
        self.private: defaultdict[int, set[str]] = defaultdict(set)
        for target, functions in users.items():
            if len(functions) == 1:
                self.private[min(functions)].add(names[target])

    def own_file(self, function: int, name: str | None) -> tuple[str | None, bool]:
        """The file, and whether it is a guess. Headers are inlined anywhere, and a linker may inline other files."""
        if name in self.home and name in self.names[function]:
            return self.home[name], False
        owner = (name or "").rpartition("::")[0].rpartition("::")[2].lower()
        if named_alike := [file for file in self.files[function] if source_tree.stem(file) == owner]:
            return min(named_alike), False
        sources = [file for file, _ in self.files[function].most_common() if not file.endswith(_HEADERS)]
        if not sources:
            return None, False
        file = min(sources, key=source_tree.is_plumbing)
        guess = len(sources) > 1 or self.files[function][file] == 1
        return (None, False) if guess and source_tree.is_plumbing(file) else (file, guess)


def name_functions(library: Library) -> dict[int, Naming]:
    """By the start of each function of which anything is known."""
    symbols = {start: symbol_name(symbol) for start, symbol in library.symbols().items()}
    if not library.is_x86_64:
        return {start: Naming(name) for start, name in symbols.items()}
    checks, classes, callers = _Checks(library), Classes(library), library.callers()
    kernels = {
        name
        for record, name in classes.names.items()
        if any(classes.names[base] in source_tree.KERNEL_BASES for base in classes.lineage(record)[1:])
    }
    virtual = _virtual_functions(classes, checks)
    constructed = _constructed_kernels(library, classes, kernels)
    named = {}
    for start in set(library.owners.tolist()):
        name, guess = symbols.get(start) or virtual.get(start), False
        definer = classes.definer(start) if start in classes.slots else None
        # Where a table ends is not recorded, so only an inherited position is surely in it.
        owner = classes.names[definer[0]] if definer and classes.declarer(*definer) != definer[0] else ""
        if not (name or owner):
            name, guess = _name_in_checks(checks, start)
        owner = name.removesuffix("::lambda").rpartition("::")[0] if name else owner
        kernel = owner if owner in kernels else None
        file, file_is_guess = checks.own_file(start, name)
        if not (name or kernel):
            kernel = constructed.get(start)
            guess = file_is_guess or bool(kernel)
        elif file and file_is_guess and not guess and source_tree.stem(file) not in source_tree.stem(name or owner):
            file = None  # a sure name is worth more than a doubtful file beside it
        if name or file or kernel:
            named[start] = Naming(name, file, kernel and kernel.rpartition("::")[2], guess)
    _guess_from_callers(named, callers)
    return named


def likely_files(library: Library) -> dict[int, str]:
    """Looser guesses than `name_functions` makes, which also place the code of ONNX and other dependencies."""
    named = {}
    for function, mentioned in _Checks(library).files.items():
        if len(sources := [file for file in mentioned if not file.endswith(_HEADERS)]) == 1:
            named[function] = Naming(file=sources[0])
    _guess_from_callers(named, library.callers())
    return {function: naming.file for function, naming in named.items() if naming.file}


def _constructed_kernels(library: Library, classes: Classes, kernels: set[str]) -> dict[int, str]:
    """A constructor stores the table of each base in turn, and last that of its own class."""
    stored = defaultdict(set)
    for function, _, target in library.addresses_taken:
        if (record := classes.table_owners.get(target)) and classes.names[record] in kernels:
            stored[function].add(record)
    derived = {
        function: max(records, key=lambda each: len(classes.lineage(each))) for function, records in stored.items()
    }
    return {
        function: classes.names[record]
        for function, record in derived.items()
        if stored[function] <= set(classes.lineage(record))
    }


def _virtual_functions(classes: Classes, checks: _Checks) -> dict[int, str]:
    """What one class's checks call the function at a position holds for all that inherit the position."""
    definers = {function: found for function in classes.slots if (found := classes.definer(function))}
    votes: defaultdict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for function, (record, position) in definers.items():
        for name in checks.names[function]:
            owner, _, method = name.rpartition("::")
            if owner == classes.names[record]:
                votes[classes.declarer(record, position), position][method] += 1
    named = {}
    for function, (record, position) in definers.items():
        counted = votes[classes.declarer(record, position), position]
        method, count = counted.most_common(1)[0] if counted else ("", 0)
        if 2 * count > counted.total():
            # The class that defines it may be a base with no table of its own.
            lineage = [f"{classes.names[base]}::{method}" for base in classes.lineage(record)]
            named[function] = next((name for name in lineage if name in checks.names[function]), lineage[0])
    return named


def _name_in_checks(checks: _Checks, function: int) -> tuple[str | None, bool]:
    """The name, and whether it is a guess."""
    file, mentioned = checks.own_file(function, None)[0], checks.names[function]
    candidates = [name for name, _ in mentioned.most_common() if name in checks.private[function]]
    candidates = [name for name in candidates if file is None or checks.home.get(name) == file]
    if not candidates:
        return None, False
    # A function with a single check is often small enough to have been inlined into this one.
    return candidates[0], len(candidates) > 1 or mentioned[candidates[0]] == 1


def _guess_from_callers(named: dict[int, Naming], callers: dict[int, set[int]]) -> None:
    """A function with no name takes the file and the kernel on which all its callers agree."""
    for _ in range(_CALLER_ROUNDS):
        guessed = {}
        for function, calling in callers.items():
            if function not in named and all(each in named for each in calling):
                files, kernels = {named[each].file for each in calling}, {named[each].kernel for each in calling}
                file, kernel = (min(each, key=str) if len(each) == 1 else None for each in (files, kernels))
                if file or kernel:
                    guessed[function] = Naming(None, file, kernel, guess=True)
        named.update(guessed)
