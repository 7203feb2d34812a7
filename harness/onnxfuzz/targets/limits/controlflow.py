"""Operators that run subgraphs."""

from onnxfuzz.targets.limits import Limit, lacks

lacks(
    "Loop",
    Limit(
        "unshaped-counter",
        lambda call: any(port.shape is None for port in call.attrs["body"].inputs[:2]),
        "The body declares the shapes of the iteration number and the condition.",
        r"Loop subgraph input \d has unknown shape",
    ),
)
lacks(
    "Scan",
    Limit(
        "unshaped-outputs",
        lambda call: any(port.shape is None for port in call.attrs["body"].outputs),
        "The rank of each output of the body is declared, or can be inferred.",
        "Subgraph must have the shape set for all outputs",
    ),
)
