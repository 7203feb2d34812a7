"""What ONNX Runtime lacks of the operators on strings and tokens."""

from onnxfuzz.targets.limits import Limit, lacks

lacks(
    "TfIdfVectorizer",
    Limit("no-rows", lambda call: call[0].shape[:-1] == (0,), "It needs at least one row.", "with B > 0"),
    Limit(
        "grams-not-listed",
        lambda call: call.attr("max_gram_length") > len(call.attr("ngram_counts")),
        "It needs a start in ngram_counts for each length of n-gram.",
        "gram_length must be inbounds of ngram_counts",
    ),
)
lacks(
    "com.microsoft::Tokenizer",
    Limit(
        "short-characters",
        lambda call: call.attr("mincharnum") > 1,
        "It takes only a mincharnum of 1 when tokens are characters.",
        "mincharnum is too big for char level",
    ),
)
