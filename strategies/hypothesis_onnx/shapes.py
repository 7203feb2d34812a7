"""Shape arithmetic that many operators share."""

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import Shape


def broadcast(*shapes: Shape) -> Shape | None:
    """The shape that `shapes` broadcast to, or None if they don't."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            rank = max(len(shape), len(result))
            pairs = list(zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape))
            if any(left != right and left != 1 and right != 1 for left, right in pairs):
                return None
            result = tuple(right if left == 1 else left for left, right in pairs)
    return result


def broadcastable_to(draw: Choices, shape: Shape) -> Shape:
    """A shape that broadcasts to `shape`: itself, or a suffix with some dimensions set to 1."""
    if not draw.chance(0.6):
        return shape
    return tuple(1 if draw.chance(0.35) else extent for extent in shape[draw.integer(0, len(shape)) :])
