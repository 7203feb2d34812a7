"""MaxpoolWithMask."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT32
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops._windows import draw_windows, gather, large_image
from hypothesis_onnx.ops.nn.pool import KERNEL_RANK_ERRORS, POOL_RULES, pool_windows
from hypothesis_onnx.results import Close, UnspecifiedError, wide
from hypothesis_onnx.rules import Error, Rule


def masked_pool_calls(draw: Draw) -> Call:
    spatial, attrs = draw_windows(draw, draw.choice((1, 2, 2, 3)), dilated=False)
    planes = (draw.extent(high=2), draw.integer(1, 3))
    if draw.room:
        spatial = large_image(draw, spatial, math.prod(planes) * math.prod(attrs["kernel_shape"]))
    mask_planes = draw.choice((planes, (1, 1), (1, planes[1])) * 6 + ((draw.integer(1, 2), draw.integer(1, 3)),))
    mask = (draw.tensor(INT32, (*mask_planes, *spatial), between=(0, draw.choice((3, 1, 9)))) != 0).astype(INT32)
    mask.reshape(-1, math.prod(spatial))[:, 0] = 1
    return draw.call(draw.tensor(0, (*planes, *spatial)), mask, **attrs)


def masked_max_pool(call: Call) -> Close:
    x, mask = call[0], call[1]
    shape, windows = pool_windows(call)
    if 0 in shape:
        return Close(np.zeros(shape), FLOAT)
    if mask.shape[:2] not in (x.shape[:2], (1, x.shape[1]), (1, 1)):
        raise UnspecifiedError("masks that repeat in turn and masks that broadcast give other results")
    planes = np.broadcast_to(mask, x.shape)
    if not planes.reshape(*x.shape[:2], -1)[..., 0].all():
        raise UnspecifiedError("a channel's mask starts with a zero")
    open_cells = gather(planes != 0, windows.position, True)
    rows = open_cells.reshape(*open_cells.shape[:3], -1, call.attrs["kernel_shape"][-1])
    scanned = np.logical_and.accumulate(rows, axis=4).reshape(open_cells.shape) & windows.inside
    maxima = np.where(scanned, gather(wide(x), windows.position, 0), -np.inf).max(axis=3).reshape(shape)
    # A window that the mask empties has no maximum.
    return Close(maxima, FLOAT, ulps=0, free=np.isinf(maxima))


declare(
    "com.microsoft::MaxpoolWithMask",
    masked_pool_calls,
    [
        POOL_RULES[0],
        Rule(
            "mask-rank",
            lambda call: call[1].ndim == call[0].ndim,
            "The mask has the rank of the input.",
            (Error("Mask and input must have the same number of dimensions", "FAIL"),),
        ),
        Rule(
            "mask-spatial",
            lambda call: call[1].shape[2:] == call[0].shape[2:],
            "Each spatial dimension of the mask equals the input's.",
            (Error("Mask and input spatial dimensions mismatch", "FAIL"),),
        ),
        Rule(
            "mask-channels",
            lambda call: 0 in call[0].shape[:2] or 0 not in call[1].shape[:2],
            "The mask's N and C are above 0 when the input's are.",
            (Error("Mask N and C dimensions must be greater than 0", "FAIL"),),
        ),
        Rule("spatial-rank", lambda call: call[0].ndim <= 5, "There are 1 to 3 spatial axes.", KERNEL_RANK_ERRORS),
        *POOL_RULES[1:],
    ],
    masked_max_pool,
    nonfinite=Confined(),
)
