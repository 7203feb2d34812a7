"""The answer as one self-contained page, with a plot of the drift along the layers."""

import math
import re
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2

from onnxfuzz.files import keep_out_of_git, write_whole
from onnxfuzz.models.check.answer import Summary
from onnxfuzz.report.check import parts
from onnxfuzz.report.text import printable

_WIDTH, _HEIGHT = 1100, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, _WIDTH - 16, 12, _HEIGHT - 30
_LOWEST = -9  # the power of ten at which errors are drawn as none


class _Point(NamedTuple):
    x: float
    y: float
    kind: str
    label: str


def write_page(summary: Summary, folder: Path) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", Path(summary["model"]).name)[:100]
    path = folder / f"check-{stem}.html"
    write_whole(path, html_page(summary), private=True)
    keep_out_of_git(folder, path.name)
    return path


def html_page(summary: Summary) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("page.html").render(
        summary=summary,
        parts=parts,
        style=(files("onnxfuzz.report") / "page" / "style.css").read_text("utf-8").splitlines(),
        plots=[(each, _points(each)) for each in summary["machines"] if each["layers"]],
        ticks=[(_y(10.0**power), "0" if power == _LOWEST else f"1e{power}") for power in range(_LOWEST, 1)],
        box={"width": _WIDTH, "height": _HEIGHT, "left": _LEFT, "right": _RIGHT, "bottom": _BOTTOM},
    )


def _points(machine: Summary) -> list[_Point]:
    """Nodes that are exact and do not drift, such as those that compute shapes, are left out."""
    layers = machine["layers"]
    departing = {name for each in machine["departures"] for name in each["nodes"]}
    points = []
    for at, layer in enumerate(layers):
        x = round(_LEFT + (_RIGHT - _LEFT) * (at + 0.5) / len(layers), 1)
        name = f"{layer['node']} ({layer['operator']})"
        if layer["drift"]:
            points.append(_Point(x, _y(layer["drift"]), "drift", f"{name}: drift {parts.number(layer['drift'])}"))
        if layer["error"] is None:
            points.append(_Point(x, _BOTTOM, "unjudged", f"{name}: not judged"))
        elif layer["error"] or layer["node"] in departing:
            kind = "departs" if layer["node"] in departing else "own"
            points.append(_Point(x, _y(layer["error"]), kind, f"{name}: own error {parts.number(layer['error'])}"))
    return sorted(points, key=lambda each: each.kind == "departs")


def _y(error: float) -> float:
    return round(_TOP + (_BOTTOM - _TOP) * math.log10(max(error, 10.0**_LOWEST)) / _LOWEST, 1)
