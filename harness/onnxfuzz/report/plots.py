"""The geometry of a campaign's plots. The page draws them as SVG."""

import math
from typing import NamedTuple

from onnxfuzz.report.stored import Moment

WIDTH, HEIGHT = 360, 170
LEFT, RIGHT, TOP, BOTTOM = 42, WIDTH - 18, 10, HEIGHT - 24
_TIME_UNITS = ((3 * 3600, 3600, "h"), (180, 60, "min"), (0, 1, "s"))
_MAGNITUDES = ((10**9, "G"), (10**6, "M"), (10**3, "k"))


class Tick(NamedTuple):
    position: float
    label: str


class Plot(NamedTuple):
    title: str
    last: int
    line: str  # an SVG path
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def plots(timeline: list[Moment]) -> list[Plot]:
    moments = sorted(timeline, key=lambda each: each.seconds)
    if not moments or moments[-1].seconds < 0.01:
        return []
    times = [each.seconds for each in moments]
    blocks = [each.blocks for each in moments]
    return [
        *([_plot("Native blocks reached", times, blocks)] if any(blocks) else []),
        _plot("Findings", times, [each.findings for each in moments], stepped=True),
        _plot("Cases judged", times, [each.cases for each in moments]),
    ]


def duration(seconds: float) -> str:
    size, unit = _time_unit(seconds)
    return f"{seconds / size:,.{0 if seconds / size >= 10 else 1}f} {unit}"


def _plot(title: str, times: list[float], values: list[int], *, stepped: bool = False) -> Plot:
    step = max(1, _round_step(max(*values, 1)))
    steps = max(1, math.ceil(max(values) / step))

    def x(seconds: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * seconds / times[-1], 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / (step * steps), 1)

    segment = "H{}V{}" if stepped else "L{},{}"
    line = f"M{LEFT},{BOTTOM}" + "".join(segment.format(x(time), y(value)) for time, value in zip(times, values))
    size, unit = _time_unit(times[-1])
    interval = _round_step(times[-1] / size)
    marks = [index * interval for index in range(int(times[-1] / size / interval) + 1)]
    x_ticks = [Tick(x(mark * size), f"{mark:g} {unit}") for mark in marks]
    y_ticks = [Tick(y(index * step), _short(index * step)) for index in range(steps + 1)]
    return Plot(title, values[-1], line, x_ticks, y_ticks)


def _time_unit(seconds: float) -> tuple[int, str]:
    return next((size, unit) for least, size, unit in _TIME_UNITS if seconds >= least)


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, such that at most five steps cover the span."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if 5 * factor * power >= span)


def _short(value: float) -> str:
    return next((f"{value / size:g}{suffix}" for size, suffix in _MAGNITUDES if value >= size), f"{value:g}")
