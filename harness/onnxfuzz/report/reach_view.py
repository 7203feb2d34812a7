"""What was reached and what was not, in a terminal."""

from rich.console import Console

from onnxfuzz.native.reach import FileReach, Reach
from onnxfuzz.report.terminal import say
from onnxfuzz.report.text import listed, plural

_FILES, _FILES_IN_DETAIL, _FUNCTIONS, _LINES = 20, 8, 5, 24


def in_words(file: FileReach) -> str:
    checks = f", {file.fired:,} of {plural(file.checks, 'check')} fired" if file.checks else ""
    return f"{file.reached:,} of {plural(file.blocks, 'block')} reached{checks}"


def show_reach(console: Console, reach: Reach, *, is_whole: bool, verbose: bool) -> None:
    """`is_whole` says that no files were chosen."""
    show_files(console, reach.files, verbose=verbose)
    say(console)
    say(console, f"In {plural(len(reach.files), 'file')}: {in_words(FileReach.total('', reach.files))}.", "bold")
    if is_whole:
        say(console, f"Of those, in the CPU and contrib kernels: {in_words(reach.kernels)}.")
    say(console, f"In no known file: {in_words(reach.unattributed)}.")
    if verbose and is_whole:
        _show_functions(console, reach.unattributed, None)
    say(
        console,
        f"Left out: {reach.clean_up_blocks:,} blocks that clean up, and {reach.start_up_blocks:,} that start up.",
    )


def show_files(console: Console, files: list[FileReach], *, verbose: bool, most: int = _FILES) -> None:
    """A few files are shown in detail, and many as a table."""
    if verbose or len(files) <= min(most, _FILES_IN_DETAIL):
        for file in files:
            say(console, f"{file.file}: {in_words(file)}", "bold")
            if file.unfired:
                lines = listed(map(str, file.unfired), len(file.unfired) if verbose else _LINES)
                say(console, f"  never fired: {'lines' if file.unfired[1:] else 'line'} {lines}")
            _show_functions(console, file, None if verbose else min(most, _FUNCTIONS))
        return
    say(console, f"{'unreached':>9} {'blocks':>7} {'unfired':>7} {'checks':>6}  file", "bold")
    for file in files[:most]:
        gaps = f"{file.blocks - file.reached:9,} {file.blocks:7,} {file.checks - file.fired:7,} {file.checks:6,}"
        say(console, f"{gaps}  {file.file}")
    if files[most:]:
        say(console, f"And {plural(len(files) - most, 'file')} with fewer unreached blocks. --verbose shows all.")


def _show_functions(console: Console, file: FileReach, most: int | None) -> None:
    for each in [each for each in file.functions if each.reached < each.blocks][:most]:
        guess = " (file guessed)" * each.guess
        say(
            console, f"  {each.blocks - each.reached:6,} of {each.blocks:6,} blocks unreached in {each.function}{guess}"
        )
