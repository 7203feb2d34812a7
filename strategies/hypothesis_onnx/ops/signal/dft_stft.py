"""DFT and STFT."""

from dataclasses import replace

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, INT64, Array, DType, epsilon
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.signal.window_functions import at_least, number_at
from hypothesis_onnx.results import Close, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, flags, has_rank, one_of, rank_between, single_value


def _complex(signal: Array) -> Array:
    parts = wide(signal)
    return parts[..., 0] + 1j * parts[..., 1] if signal.shape[-1] == 2 else parts[..., 0]


def _transform(values: Array, magnitude: Array, length: int, dtype: DType) -> Close:
    """Each output sums `length` terms, whose magnitudes add up to `magnitude`.

    Bluestein's algorithm rounds three angles of up to pi * length for each term.
    """
    parts = np.stack([values.real, values.imag], axis=-1) if np.iscomplexobj(values) else values[..., None]
    step = epsilon(DOUBLE if dtype == DOUBLE else FLOAT)
    parts = np.where(np.isnan(magnitude[..., None]), np.nan, parts)  # a fast transform mixes every term into every part
    return Close(parts, dtype, slack=(32 + 8 * length) * step * magnitude[..., None])


def _real_or_complex(name: str) -> Rule:
    return Rule(
        f"{name}-components",
        lambda call: call[0].shape[-1] in (1, 2),
        f"The last dimension of {name} is 1 for real values and 2 for complex ones.",
    )


def dft_calls(draw: Draw) -> Call:
    shape = list(draw.shape(0, 2, low=1, limit=9))
    axis = draw.integer(0, len(shape))
    inverse, onesided = draw.choice(((None, None), (1, None), (0, 1), (None, 0), (1, 0), (None, 1), (1, 1)))
    shape.insert(axis, draw.extent(low=2 if inverse and onesided else 1, high=129))
    shape.append(1 + bool(inverse) if onesided else draw.integer(1, 2))
    length = draw.array(draw.extent(low=1, high=65), 1) if draw.chance(0.4) else None
    default = 1 if draw.has("axis") else len(shape) - 2
    spelled = None if axis == default and draw.chance() else axis - len(shape) * draw.chance(0.3)
    return draw.call(
        draw.tensor(0, tuple(shape)),
        length,
        None if spelled is None else draw.array(spelled, INT64),
        axis=spelled,
        inverse=inverse,
        onesided=onesided,
    )


def _dft_axis(call: Call) -> int:
    return int(call.attr("axis") if call.opset < 20 else number_at(call, 2, -2))


def _dft_length(call: Call) -> int:
    extent = call[0].shape[_dft_axis(call)]
    return int(number_at(call, 1, 2 * (extent - 1) if call.attr("inverse") and call.attr("onesided") else extent))


def dft(call: Call) -> Close:
    axis, length, inverse = _dft_axis(call) % call[0].ndim, _dft_length(call), call.attr("inverse")
    shape = list(call[0].shape[:-1])
    shape[axis] = length // 2 + 1 if call.attr("onesided") and not inverse else length
    fits((*shape, 1 if call.attr("onesided") and inverse else 2), call[0].dtype)
    signal = _complex(call[0])
    functions = (np.fft.rfft, np.fft.irfft) if call.attr("onesided") else (np.fft.fft, np.fft.ifft)
    magnitude = np.abs(signal).sum(axis, keepdims=True) * (2 / length if inverse else 1)
    return _transform(functions[inverse](signal, length, axis), magnitude, length, call[0].dtype)


declare(
    "DFT",
    dft_calls,
    [
        rank_between(0, 2, name="input"),
        _real_or_complex("input"),
        *single_value(1, name="dft_length"),
        *single_value(2, name="axis"),
        Rule(
            "axis-range",
            lambda call: -call[0].ndim <= _dft_axis(call) <= call[0].ndim - 2 and _dft_axis(call) != -1,
            "axis lies in [-r, -2] or [0, r - 2]: the last dimension holds the parts of a number.",
        ),
        at_least(1, 1, name="dft_length"),
        replace(one_of("onesided", 0, 1), lenient=True),
        flags("inverse"),
        Rule(
            "onesided-input",
            lambda call: not call.attr("onesided") or call[0].shape[-1] == 1 + call.attr("inverse"),
            "With onesided, the input is real going forward and complex going back.",
            lenient=True,
        ),
        Assumption(
            "signal-filled",
            lambda call: call[0].shape[_dft_axis(call)] and _dft_length(call),
            "The spec gives no meaning to the transform of an empty signal.",
        ),
    ],
    dft,
    nonfinite=Confined(),
)


def stft_calls(draw: Draw) -> Call:
    length, step, parts = (
        draw.extent(low=1, high=33),
        draw.size(draw.choice((1, 2, 3, 8, 40)), 128, 160),
        draw.integer(1, 2),
    )
    windowed, spelled = draw.choice(((False, True), (True, False), (True, True)) * 16 + ((False, False),))
    samples = length + draw.integer(0, (30 if draw.room else 3) * step) * (windowed or spelled)
    return draw.call(
        draw.tensor(0, (draw.extent(high=4), samples, parts)),
        draw.array(step, 1),
        draw.tensor(0, (length,)) if windowed else None,
        draw.array(length, 1) if spelled else None,
        onesided=0 if parts == 2 else draw.choice((None, 0, 1)),
    )


def _frame_length(call: Call) -> int:
    return int(number_at(call, 3, call[0].shape[1] if call.optional(2) is None else call[2].size))


def stft(call: Call) -> Close:
    length, samples = _frame_length(call), call[0].shape[1]
    starts = np.array(range(0, samples - length + 1, number_at(call, 1)))
    affordable(max(len(call[0]), 1) * len(starts) * length)
    frames = _complex(call[0])[:, starts[:, None] + np.arange(length)]
    if call.optional(2) is not None:
        frames = frames * wide(call[2])
    spectrum = np.fft.rfft(frames) if call.attr("onesided") else np.fft.fft(frames)
    return _transform(spectrum, np.abs(frames).sum(-1, keepdims=True), length, call[0].dtype)


declare(
    "STFT",
    stft_calls,
    [
        *excused(lambda call: call[0].ndim == 2, has_rank(0, 3, name="signal")),
        _real_or_complex("signal"),
        *single_value(1, name="frame_step"),
        has_rank(2, 1, name="window"),
        *single_value(3, name="frame_length"),
        at_least(1, 1, name="frame_step"),
        at_least(3, 1, name="frame_length"),
        Rule(
            "window-length",
            lambda call: call.optional(2) is None or call[2].size == _frame_length(call),
            "When both are provided, the length of window must equal frame_length.",
        ),
        Assumption(
            "frame-fits",
            lambda call: 0 < _frame_length(call) <= call[0].shape[1],
            "The signal holds at least one frame.",
        ),
        flags("onesided"),
        Assumption(
            "onesided-real",
            lambda call: not call.attr("onesided") or call[0].shape[2] == 1,
            "A complex signal has no one-sided spectrum, though onesided is the default for it too.",
        ),
    ],
    stft,
    nonfinite=Confined(),
)
