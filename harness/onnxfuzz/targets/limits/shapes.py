"""Operators whose shape inference wants numbers for extents, which a model need not declare."""

from onnxfuzz.targets.limits import Limit, lacks


def _needs_declared(says: str, *inputs: int) -> Limit:
    return Limit(
        "undeclared-shape",
        lambda call: True,
        "The model must declare the shapes of some inputs in full.",
        says,
        unless_declared=inputs,
    )


_TABLES = "dimension size (is )?known|must have a non null shape"
lacks("com.microsoft::EmbedLayerNormalization", _needs_declared(_TABLES, *range(7)))
lacks("com.microsoft::QEmbedLayerNormalization", _needs_declared(_TABLES, *range(7)))
lacks("com.microsoft::GatherBlockQuantized", _needs_declared("zero_points shape must be known", 3))
lacks("StringNormalizer", _needs_declared(r"Input shape must have either \[C\]", 0))
