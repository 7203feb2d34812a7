"""AffineGrid."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.results import Close, Satisfying, fits, wide
from hypothesis_onnx.rules import Refusable, Rule, excused, flags, has_shape


def affine_grid_calls(draw: Draw) -> Call:
    rank, batch = draw.choice((2, 3)), draw.extent(high=3)
    aligned = draw.maybe(draw.choice((1, 1, 0)))
    spatial = draw.shape(rank, rank, low=2 if aligned and not draw.chance(0.1) else 1, limit=150)
    size = draw.array([batch, draw.integer(1, 3), *spatial])
    return draw.call(draw.tensor(0, (batch, rank, rank + 1)), size, align_corners=aligned)


def affine_grid(call: Call) -> Close | Satisfying:
    theta, spatial, aligned = wide(call[0]), call[1].tolist()[2:], call.attr("align_corners")
    shape = fits((len(theta), *spatial, len(spatial)), call[0].dtype)
    if aligned and 1 in spatial:
        # The only pixel of an axis is the corner at both -1 and 1.
        return Satisfying(call[0].dtype, shape)
    points = np.ones((*spatial, len(spatial) + 1))
    for column, extent in enumerate(reversed(spatial)):
        steps = 2 * np.arange(extent)
        centres = steps / (extent - 1) - 1 if aligned else (steps + 1) / extent - 1
        points[..., column] = centres.reshape(-1, *[1] * column)
    grid = (points.reshape(-1, len(spatial) + 1) @ theta.transpose(0, 2, 1)).reshape(shape)
    scale = np.abs(theta).sum(axis=2).reshape(len(theta), *[1] * len(spatial), len(spatial))
    return Close(grid, call[0].dtype, ulps=4 + max(spatial) / 4, scale=scale)


declare(
    "AffineGrid",
    affine_grid_calls,
    [
        Rule("size-length", lambda call: call[1].size in (4, 5), "size is (N, C, H, W) or (N, C, D, H, W)."),
        Rule("size-vector", lambda call: call[1].ndim == 1, "size has rank 1.", lenient=True),
        *excused(
            lambda call: 0 in call[1],
            has_shape(
                0,
                lambda call: (int(call[1][0]), call[1].size - 2, call[1].size - 1),
                name="theta",
                described="(N, 2, 3) for a size of (N, C, H, W), and (N, 3, 4) for (N, C, D, H, W)",
            ),
        ),
        Rule("size-non-negative", lambda call: call[1][2:].min() >= 0, "No dimension of an image is negative."),
        Refusable("image-present", lambda call: call[1][1:].min() > 0, "The spec spaces no grid over an empty image."),
        flags("align_corners"),
    ],
    affine_grid,
    nonfinite=Propagates(),
)
