"""Whether the exports of a campaign's findings do their job.

Scripts run in an environment without onnxfuzz, ONNX folders under ONNX's backend runner, and C++ tests are compiled.

python benchmarks/exports.py onnxfuzz-out [--runtime 1.22.1] [--other 1.32.0] [--format script,onnx,cpp]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import venv
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from onnxfuzz.files import cache_folder
from onnxfuzz.oracle.verdict import FINDINGS
from onnxfuzz.runtime.releases import pip

TESTS = Path(__file__).parents[1] / "tests"
ANY_MESSAGE = 'kExpectFailure, ""'


def bare_python(release: str) -> Path:
    """An interpreter that has onnx, NumPy, one release of ONNX Runtime and what those depend on."""
    folder = cache_folder() / "bare" / release
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        venv.create(folder, clear=True)
        installed = pip("--python", str(python), "install", "onnx", "numpy", f"onnxruntime=={release}")
        if installed.returncode:
            sys.exit(installed.stderr)
        (folder / "ready").touch()
    if not subprocess.run([python, "-I", "-c", "import onnxfuzz"], capture_output=True).returncode:
        sys.exit(f"{python} has onnxfuzz.")
    return python


def onnxfuzz(*arguments: object) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, "-m", "onnxfuzz", *map(str, arguments), "--json", str(result)]
        subprocess.run(command, stdout=subprocess.DEVNULL)
        return json.loads(result.read_text())


def run_script(python: Path, export: dict[str, Any]) -> tuple[int, str]:
    script = Path(export["folder"], "repro.py")
    result = subprocess.run([python, "-I", script], capture_output=True, text=True, errors="replace")
    return result.returncode, (result.stdout or result.stderr).strip().rpartition("\n")[2][:200]


def measure_scripts(exports: list[Any], options: argparse.Namespace, pool: ThreadPoolExecutor) -> None:
    python, scripted = bare_python(exports[0]["runtime"]), [export for export in exports if export["script"]]
    shown = []
    for export, (status, said) in zip(scripted, pool.map(lambda each: run_script(python, each), scripted)):
        if status == 1 and said.startswith("DEFECT"):
            shown.append(export)
        else:
            print(f"not shown: {export['path']}: status {status}: {said}")
    print(f"{len(shown)} of {len(exports)} findings ({len(shown) / len(exports):.1%}) show in their script.")
    tally(f"{each['verdict']}, {each['script']['needs']}" for each in shown)
    if options.other:
        replayed = onnxfuzz("replay", *(each["path"] for each in scripted), "--runtime", options.other)["results"]
        absent = {each["path"] for each in replayed if each["verdict"] not in (*FINDINGS, "unsupported")}
        fixed, other = [each for each in scripted if each["path"] in absent], bare_python(options.other)
        ends = list(pool.map(lambda each: run_script(other, each), fixed))
        for export, (status, said) in zip(fixed, ends):
            if status:
                print(f"not 0 on {options.other}: {export['path']}: status {status}: {said}")
        passed = sum(not status for status, _ in ends)
        print(f"{passed} of {len(fixed)} scripts whose case is no finding on {options.other} exit with 0 there.")


def measure_onnx_folders(exports: list[Any], options: argparse.Namespace, pool: ThreadPoolExecutor) -> None:
    tests = [each for each in exports if "test_data_set_0/output_0.pb" in each["files"]]
    python = bare_python(options.runtime) if options.runtime else sys.executable
    command = [python, "-I", TESTS / "onnx_runner.py", *(each["folder"] for each in tests)]
    ends = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{len(tests)} ONNX folders have outputs. Under ONNX's checker and backend runner:")
    tally(f"{each['verdict']}: {ends[each['folder']].partition(':')[0]}" for each in tests)


def measure_cpp_tests(exports: list[Any], options: argparse.Namespace, pool: ThreadPoolExecutor) -> None:
    tests = [Path(each["folder"], "test.cc").read_text() for each in exports if "test.cc" in each["files"]]
    flags = ["-std=c++17", "-fsyntax-only", "-Wall", "-Werror", "-I", str(TESTS / "op_tester"), "-xc++", "-"]
    errors = subprocess.run(["c++", *flags], input="".join(tests), capture_output=True, text=True).stderr
    print(f"{len(tests)} C++ tests {f'do not all compile: {errors[:2000]}' if errors else 'compile.'}")
    print(f"{sum('kExpectFailure' in test for test in tests)} expect a failure.")
    print(f"{sum(ANY_MESSAGE in test for test in tests)} accept any message.")


def tally(kinds: Iterable[str]) -> None:
    for kind, count in sorted(Counter(kinds).items()):
        print(f"  {count:5} {kind}")


MEASURES = {"script": measure_scripts, "onnx": measure_onnx_folders, "cpp": measure_cpp_tests}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("campaign", type=Path, help="a campaign's folder")
    parser.add_argument("--runtime", help="the release that the campaign ran on, if not the installed one")
    parser.add_argument("--other", help="a release on which to check that scripts of absent defects exit with 0")
    parser.add_argument("--format", default=",".join(MEASURES))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    findings = sorted((options.campaign / "findings").glob("*.json"))
    if not findings:
        sys.exit(f"{options.campaign} has no findings.")
    arguments = ["--out", options.campaign / "exports", "--format", options.format]
    arguments += ["--runtime", options.runtime] if options.runtime else []
    with ThreadPoolExecutor(options.jobs) as pool:
        shares = filter(None, (findings[job :: options.jobs] for job in range(options.jobs)))
        parts = pool.map(lambda share: onnxfuzz("export", *share, *arguments), shares)
        exports = [export for part in parts for export in part["exports"]]
        print(f"{len(exports)} of {len(findings)} findings were exported.")
        for name in options.format.split(","):
            MEASURES[name](exports, options, pool)
            tally(f"not written: {each['skipped'][name]}" for each in exports if name in each["skipped"])
            tally(f"noted: {each['notes'][name]}" for each in exports if name in each["notes"])


if __name__ == "__main__":
    main()
