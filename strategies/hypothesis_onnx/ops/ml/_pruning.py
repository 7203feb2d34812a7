"""Smaller forests, for shrinking. A node is a row of many attributes, so no edit of one attribute keeps them valid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hypothesis_onnx.ops.ml._forests import reached_nodes

# For each node, the positions of its false and its true child. A leaf has none.
Children = Sequence[Sequence[int]]


def smaller_forests(children: Children, roots: list[int]) -> Iterator[tuple[Children, list[int]]]:
    """The boldest first: half of the trees, one tree fewer, or a branch replaced by one of its children."""
    if half := len(roots) // 2:
        yield children, roots[:half]
        yield children, roots[half:]
    for dropped in range(len(roots)) if len(roots) > 2 else ():
        yield children, roots[:dropped] + roots[dropped + 1 :]
    for branch in (*roots, *sorted(reached_nodes(children, roots) - set(roots))):
        for heir in children[branch]:
            links = [[heir if child == branch else child for child in pair] for pair in children]
            yield links, [heir if root == branch else root for root in roots]


def with_rows(attrs: dict[str, Any], prefix: str, rows: list[int]) -> dict[str, Any]:
    """Only these rows of the table whose columns begin with `prefix`."""
    return attrs | {
        name: column.ravel()[rows] if isinstance(column, np.ndarray) else type(column)(column[row] for row in rows)
        for name, column in attrs.items()
        if name.startswith(prefix) and np.size(column)
    }
