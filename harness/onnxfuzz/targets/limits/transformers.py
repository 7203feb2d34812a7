"""Text generation."""

from onnxfuzz.targets.limits import Limit, lacks


def _longest(length: int) -> Limit:
    return Limit(
        "long-sequences",
        lambda call: call[1].item() > length,
        f"max_length is at most {length}.",
        r"max_length \(\d+\) shall be no more than",
    )


lacks(
    "com.microsoft::GreedySearch com.microsoft::Sampling",
    _longest(16384),
    Limit(
        "encoder-decoder",
        lambda call: call.attr("model_type"),
        "The kernel runs only decoder-only models.",
        "model_type == IGenerationParameters::kModelTypeGpt",
    ),
)
lacks(
    "com.microsoft::BeamSearch com.microsoft::WhisperBeamSearch",
    _longest(4096),
    Limit(
        "many-beams",
        lambda call: call[3].item() > 128,
        "There are at most 128 beams.",
        "num_beams shall be a positive integer no more than",
    ),
)
