"""The share of a campaign's findings whose exported script shows the defect in an environment without onnxfuzz.

python benchmarks/exports.py onnxfuzz-out --runtime 1.22.1 [--other 1.32.0] [--compile]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import venv
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from onnxfuzz.files import cache_folder
from onnxfuzz.oracle.verdict import FINDINGS
from onnxfuzz.runtime.releases import pip

HEADERS = Path(__file__).parents[1] / "tests" / "op_tester"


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


def compile_errors(export: dict[str, Any]) -> str:
    flags = ["-std=c++17", "-fsyntax-only", "-Wall", "-Werror", "-I", str(HEADERS)]
    return subprocess.run(["c++", *flags, Path(export["folder"], "test.cc")], capture_output=True, text=True).stderr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("campaign", type=Path, help="a campaign's folder")
    parser.add_argument("--runtime", required=True, help="the release that the campaign ran on")
    parser.add_argument("--other", help="a release on which to check that scripts of absent defects exit with 0")
    parser.add_argument("--compile", action="store_true", help="also compile each C++ test")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    findings = sorted((options.campaign / "findings").glob("*.json"))
    if not findings:
        sys.exit(f"{options.campaign} has no findings.")
    python, out = bare_python(options.runtime), options.campaign / "exports"
    with ThreadPoolExecutor(options.jobs) as pool:
        shares = filter(None, (findings[job :: options.jobs] for job in range(options.jobs)))
        parts = pool.map(lambda share: onnxfuzz("export", *share, "--runtime", options.runtime, "--out", out), shares)
        exports = [export for part in parts for export in part["exports"]]
        scripted = [export for export in exports if export["script"]]
        shown = []
        for export, (status, said) in zip(scripted, pool.map(lambda each: run_script(python, each), scripted)):
            if status == 1 and said.startswith("DEFECT"):
                shown.append(export)
            else:
                print(f"not shown: {export['path']}: status {status}: {said}")
        for export in exports:
            if not export["script"]:
                print(f"no script: {export['path']}: {export['skipped']['script']}")
        print(f"{len(shown)} of {len(findings)} findings ({len(shown) / len(findings):.1%}) show in their script.")
        for (verdict, aid), count in sorted(Counter((e["verdict"], e["script"]["needs"]) for e in shown).items()):
            print(f"  {count:5} {verdict}, {aid}")
        if options.other:
            replayed = onnxfuzz("replay", *findings, "--runtime", options.other)["results"]
            absent = {each["path"] for each in replayed if each["verdict"] not in (*FINDINGS, "unsupported")}
            fixed, other = [each for each in scripted if each["path"] in absent], bare_python(options.other)
            ends = list(pool.map(lambda each: run_script(other, each), fixed))
            for export, (status, said) in zip(fixed, ends):
                if status:
                    print(f"not 0 on {options.other}: {export['path']}: status {status}: {said}")
            passed = sum(not status for status, _ in ends)
            print(f"{passed} of {len(fixed)} scripts whose case is no finding on {options.other} exit with 0 there.")
        if options.compile:
            written = [export for export in exports if "test.cc" in export["files"]]
            failures = list(filter(None, pool.map(compile_errors, written)))
            for failure in failures:
                print(failure[:600])
            print(f"{len(written) - len(failures)} of {len(written)} C++ tests compile.")
            print(f"{len(exports) - len(written)} cases have no C++ form.")


if __name__ == "__main__":
    main()
