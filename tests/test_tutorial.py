"""Every command and code block of the tutorial runs, and so does the code of the API page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import hypothesis_onnx
import onnxfuzz

ROOT = Path(__file__).parents[1]


def blocks(page):
    tokens = MarkdownIt().parse((ROOT / "docs" / page).read_text())
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


@pytest.mark.slow
def test_the_tutorial_works_as_written(tmp_path):
    """A command must end with status 0, or with the one in its comment. A text block is part of the last output."""
    site, work = tmp_path / "site", tmp_path / "work"
    work.mkdir()
    # The install is real, but takes its dependencies from this environment.
    environment = os.environ | {
        "PYTHONPATH": str(site),
        "PATH": os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    output = ""
    for language, content in blocks("tutorial.md"):
        if language == "python":
            (work / re.match(r"# (\w+\.py)\n", content)[1]).write_text(content)
        elif language == "text":
            assert all(" ".join(line.split()) in output for line in content.splitlines()), output
        else:
            assert language == "sh"
            for command in content.splitlines():
                installs = command.startswith("pip install")
                line = f"{command} --no-deps --constraint constraints.txt --target '{site}'" if installs else command
                folder = ROOT if installs else work
                done = subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True)
                output = " ".join((done.stdout + done.stderr).decode().split())
                status = re.search(r"# exit status (\d)", command)
                assert done.returncode == (int(status[1]) if status else 0), f"{command}\n{output}"


def test_the_api_page_runs_and_names_everything():
    names = {}
    for _, code in blocks("api.md"):
        exec(code, names)
    for name in [name for name in names if name.startswith("test_")]:
        names[name]()
    words = set(re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text()))
    assert {*hypothesis_onnx.__all__, *onnxfuzz.__all__} <= words
