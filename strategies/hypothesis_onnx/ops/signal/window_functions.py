"""Window functions and MelWeightMatrix."""

from functools import partial
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOATS, Array, DType
from hypothesis_onnx.ops._generated_types import draw_type_code, generated_type, type_allowed
from hypothesis_onnx.results import Close, fits
from hypothesis_onnx.rules import Assumption, Refusable, Rule, single_value

_COSINE_SUMS = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}
_MEL_INPUTS = ("num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz", "upper_edge_hertz")


def number_at(call: Call, index: int, default: Any = None) -> Any:
    tensor = call.optional(index)
    return default if tensor is None else tensor.item()


def at_least(index: int, low: int, *, name: str) -> Rule:
    return Rule(f"{name}-range", lambda call: number_at(call, index, low) >= low, f"{name} is at least {low}.")


def _unit_values(value: Array, dtype: DType, free: Any) -> Close:
    """Values up to 1 that are computed in float and then cast, which truncates all but the peaks to 0."""
    if dtype in FLOATS:
        return Close(value, dtype, slack=2.0**-20, free=free)
    return Close(np.floor(np.abs(value)), dtype, free=free | (np.abs(value - 1) < 2.0**-20))


def window_calls(draw: Draw) -> Call:
    return draw.call(
        draw.array(draw.extent(low=1, high=257), 0),
        periodic=draw.choice((None, 0, 1)),
        output_datatype=draw_type_code(draw, "output_datatype"),
    )


def window(call: Call, coefficients: tuple[float, ...]) -> Close:
    dtype = generated_type(call, "output_datatype")
    (size,) = fits((max(number_at(call, 0), 0),), dtype)
    period = size if call.attr("periodic") else size - 1
    angles = np.arange(size)[:, None] * np.arange(len(coefficients)) * (2 * np.pi / max(period, 1))
    return _unit_values(np.cos(angles) @ coefficients, dtype, np.array(period == 0))


for _name, _coefficients in _COSINE_SUMS.items():
    declare(
        _name,
        window_calls,
        [
            *single_value(0, name="size"),
            Refusable(
                "size-positive", lambda call: number_at(call, 0) > 0, "The spec describes no window without points."
            ),
            type_allowed("output_datatype"),
            Assumption(
                "periodic-flag",
                lambda call: call.attr("periodic") in (0, 1),
                "The text gives periodic a meaning only for 0 and 1, and the function body computes with any number.",
            ),
        ],
        partial(window, coefficients=_coefficients),
    )


def mel_weight_matrix_calls(draw: Draw) -> Call:
    rate = draw.choice((8000, 16000, 44100, 100))
    length = draw.choice((16, 8, 64, 15, 33, 400, 2, 2048))
    top = rate / 2 * draw.choice((1, 0.9, 0.37)) * (0.9 if length % 2 else 1)
    # The casts that stand in for a float16 kernel leave output_datatype behind.
    has_kernel = draw.dtype(3) == FLOAT
    return draw.call(
        *[draw.array(each, 0) for each in (draw.extent(high=17), length, rate)],
        draw.array(top * draw.choice((0, 0.01, 0.3)), 3),
        draw.array(top, 3),
        output_datatype=draw_type_code(draw, "output_datatype") if has_kernel or draw.chance(0.05) else None,
    )


def mel_weight_matrix(call: Call) -> Close:
    bands, length, rate, lower, upper = (number_at(call, index) for index in range(5))
    dtype = generated_type(call, "output_datatype")
    rows, _ = fits((length // 2 + 1, bands), dtype)
    # The spec leaves the corners of the triangles to ONNX's reference implementation, which stops one step short.
    mels = np.linspace(np.log1p(lower / 700), np.log1p(upper / 700), bands + 2, endpoint=False)
    exact = 700 * np.expm1(mels) * ((length + 1) / rate)
    doubtful = np.floor(exact * (1 + 1e-5)) != np.floor(exact * (1 - 1e-5))
    corners, bins = np.floor(exact), np.arange(rows)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    value = np.where(bins == peak, 1, np.where(bins < peak, rising, falling).clip(0))
    return _unit_values(value, dtype, doubtful[:-2] | doubtful[1:-1] | doubtful[2:])


def _band_in_spectrum(call: Call) -> bool:
    _, length, rate, lower, upper = (number_at(call, index) for index in range(5))
    return bool(
        min(length, rate) > 0 and 0 <= lower <= upper and (length + 1) * upper / rate < (length // 2 + 1) * (1 - 1e-6)
    )


declare(
    "MelWeightMatrix",
    mel_weight_matrix_calls,
    [
        type_allowed("output_datatype"),
        *(single_value(index, name=name)[0] for index, name in enumerate(_MEL_INPUTS)),
        Refusable(
            "inputs-scalar", lambda call: not any(each.ndim for each in call.inputs), "The spec states no ranks."
        ),
        at_least(0, 0, name="num_mel_bins"),
        Assumption("band-in-spectrum", _band_in_spectrum, "The edges are in order and within a spectrum that exists."),
    ],
    mel_weight_matrix,
)
