"""GreedySearch, Sampling, BeamSearch and WhisperBeamSearch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOAT16, INT32, TENSOR_TYPE, Array, Shape
from hypothesis_onnx.ops.bert._scaled_dot_product import within
from hypothesis_onnx.ops.bert.ngram_repeat_block import in_vocabulary
from hypothesis_onnx.ops.transformers._interfaces import INTERFACE_RULES
from hypothesis_onnx.ops.transformers._language_models import GPT, T5, WHISPER, draw_model
from hypothesis_onnx.ops.transformers._searches import beam_search, given, greedy_search, prompt, sampling, setting
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    flags,
    one_of,
)

_VOCABULARIES = (11, 8, 16, 17, 11, 33, 8, 16, 17, 24, 6, 65, 11, 24, 33, 257)
_SETTINGS = (
    *("max_length", "min_length", "num_beams", "num_return_sequences", "length_penalty", "repetition_penalty"),
    *("logits_processor", "temperature", "seed"),
)
# The models add tokens up in float32.
_LARGEST_TOKEN = 2**16
_TASK_TOKENS = ("translate", "transcribe", "start_of_lm", "no_speech", "no_timestamps")


class _Request:
    """A call under construction, with the inputs and attributes that all four operators share."""

    def __init__(self, draw: Draw, family: int, *, fewest_words: int = 1, cross_scores: bool = False) -> None:
        self.draw = draw
        self.vocabulary = words = draw.integer(fewest_words, 3) if draw.chance(0.02) else draw.choice(_VOCABULARIES)
        self.batch = batch = draw.choice((1, 1, 2, 2, 3))
        source = (batch, draw.extent(low=1, high=9))
        ids = draw.tensor(FLOAT, (*source, draw.integer(1, 3))) if family == WHISPER else self.tokens(source)
        forced = self.tokens((batch, draw.integer(1, 3))) if family == WHISPER and draw.chance() else None
        start = source[1] if family == GPT else 1 if forced is None else forced.shape[1]
        length = start + (draw.choice((1, 1, 1, 17, 40)) if draw.chance(0.04) else draw.integer(2, 6))
        self.inputs: dict[str, Array | None] = {
            "input_ids": ids,
            "max_length": self.integer(length),
            "min_length": self.integer(draw.integer(0, length - 1)) if draw.chance(0.5) else None,
            "repetition_penalty": self.real(1.0, 1.3, 0.7, 4.0) if draw.chance(0.4) else None,
            "vocab_mask": self.mask((words,), 0.25),
            "prefix_vocab_mask": self.mask((batch, words), 0.25),
            "attention_mask": None if family == WHISPER else self.mask(source, 0.3),
            "decoder_input_ids": forced,
        }
        graphs, self.scope = draw_model(draw, family, words, cross_scores=cross_scores)
        eos = draw.integer(0, words - 1)
        self.attrs: dict[str, Any] = {
            **graphs,
            "model_type": family or draw.maybe(GPT, 0.3),
            "eos_token_id": eos,
            "pad_token_id": draw.choice((eos, 0, words - 1)),
            "decoder_start_token_id": None if family == GPT else draw.integer(0, words - 1),
            "no_repeat_ngram_size": draw.choice((None, None, None, 0, 2, 1, 3)),
            "vocab_size": draw.choice((None, None, words, -1)),
        }

    def integer(self, number: int) -> Array:
        return np.array(number if self.draw.chance(0.1) else [number], INT32)

    def real(self, *options: float) -> Array:
        return np.array([self.draw.choice(options)], FLOAT)

    def tokens(self, shape: Shape) -> Array:
        return self.draw.tensor(INT32, shape, between=(0, self.vocabulary - 1))

    def mask(self, shape: Shape, probability: float) -> Array | None:
        """Mostly ones, or None."""
        if not self.draw.chance(probability):
            return None
        return np.minimum(self.draw.tensor(INT32, shape, between=(0, 5)), 1)

    def call(self, outputs: tuple[bool, ...] = (True,)) -> Call:
        inputs = [self.inputs.get(each.name) for each in self.draw.schema.inputs]
        while not outputs[-1]:
            outputs = outputs[:-1]
        types = [TENSOR_TYPE[INT32]] + [TENSOR_TYPE[FLOAT]] * (len(outputs) - 1)
        call = self.draw.call(*inputs, outputs=outputs, output_types=types, **self.attrs)
        call.scope = self.scope
        return call


def greedy_calls(draw: Draw) -> Call:
    return _Request(draw, T5 if draw.chance(0.01) else GPT).call()


def sampling_calls(draw: Draw) -> Call:
    request = _Request(draw, T5 if draw.chance(0.01) else GPT)
    custom = draw.choice((None, 1, 0))
    request.inputs["seed"] = request.integer(draw.choice((1, 0, 7, 2**31 - 1))) if draw.chance() else None
    request.inputs["presence_mask"] = request.mask((request.batch, request.vocabulary), 0.5 if custom else 0)
    request.attrs.update(
        custom=custom,
        presence_penalty=draw.choice((None, 0.5, 3.0)) if custom else None,
        top_p=draw.choice((0.5, 0.9, 0.1, 0.01, 0.7, 0.3, 0.99, 1.0, None)),
        temperature=draw.choice((None, 0.5, 2.0, 0.05)),
        filter_value=draw.choice((None, None, -np.inf, -1e6)),
        min_tokens_to_keep=draw.maybe(min(draw.choice((1, 2, 0, 300)), request.vocabulary - 1)),
    )
    return request.call()


def _beam_request(draw: Draw, family: int, *, cross_scores: bool = False) -> _Request:
    request = _Request(draw, family, fewest_words=2, cross_scores=cross_scores)
    beams = draw.choice((1, 2, 2, 3, 4)) if not draw.chance(0.02) else min(request.vocabulary - 1, 128)
    # The schema makes min_length and length_penalty optional, but nearly every real model gives both.
    if request.inputs["min_length"] is None and not draw.chance(0.01):
        request.inputs["min_length"] = request.integer(0)
    request.inputs.update(
        num_beams=request.integer(beams),
        num_return_sequences=request.integer(draw.integer(1, beams)),
        length_penalty=None if draw.chance(0.01) else request.real(1.0, 1.0, 0.0, 2.0, 0.6, -1.0),
        logits_processor=draw.maybe(request.integer(0), 0.1),
    )
    request.attrs["early_stopping"] = draw.choice((None, 1, 0))
    return request


def beam_calls(draw: Draw) -> Call:
    request = _beam_request(draw, draw.choice((GPT, GPT, T5, T5, T5, T5, WHISPER)))
    return request.call((True, draw.chance(0.7), draw.chance(0.3)))


def whisper_calls(draw: Draw) -> Call:
    cross_scores = draw.has("decoder_output_cross_qk") and draw.chance(0.1)
    request = _beam_request(draw, WHISPER, cross_scores=cross_scores)
    words = request.vocabulary
    silence, timestamps = draw.chance(0.05), draw.chance(0.2)
    if silence or timestamps:
        request.attrs.update({f"{task}_token_id": draw.integer(0, words - 1) for task in _TASK_TOKENS})
        request.attrs["beginning_timestamp_token_id"] = draw.integer(1, words - 1)
    if timestamps:
        request.inputs["logits_processor"] = request.integer(1)
    request.inputs["temperature"] = request.real(1.0, 0.5, 2.0) if draw.chance(0.3) else None
    if cross_scores:
        request.attrs["decoder_output_cross_qk"] = 1
        request.inputs["cross_qk_layer_head"] = draw.maybe(np.zeros((draw.integer(1, 2), 2), INT32), 0.7)
        request.inputs["extra_decoding_ids"] = draw.maybe(request.tokens((draw.choice((request.batch, 4)), 2)))
    return request.call((True, draw.chance(0.7), draw.chance(0.3), cross_scores, silence))


def _logits_width(call: Call) -> int:
    """The vocabulary size that the decoder declares, or 0."""
    outputs = call.attrs["decoder"].outputs
    shape = outputs[0].shape if outputs else None
    return shape[2] if shape and len(shape) == 3 and isinstance(shape[2], int) else 0


def _shaped(name: str, shape: Callable[[Call], Shape], described: str) -> Rule:
    return Rule(
        f"{name}-shape",
        lambda call: (tensor := given(call, name)) is None or tensor.shape == shape(call),
        f"The shape of {name} is {described}.",
    )


def _all_given(names: tuple[str, ...], holds: Callable[[Array], object], call: Call) -> bool:
    return all((tensor := given(call, name)) is None or holds(tensor) for name in names)


def _feeds_suit_family(call: Call) -> bool:
    family = call.attr("model_type")
    return (
        call[0].dtype == (FLOAT if family == WHISPER else INT32)
        and given(call, "attention_mask" if family == WHISPER else "decoder_input_ids") is None
        and (family != GPT or "encoder" not in call.attrs)
    )


def _special_tokens_known(call: Call) -> bool:
    names = ["eos_token_id"]
    if call.attr("model_type") != GPT and given(call, "decoder_input_ids") is None:
        names.append("decoder_start_token_id")
    if call.wants(4):
        names.append("no_speech_token_id")
    return all(0 <= call.attr(name, -1) < _logits_width(call) for name in names)


def _tokens(call: Call) -> list[Array]:
    """Those that a model may be fed besides its own."""
    return [ids for ids in (call[0], prompt(call), np.array(call.attrs["pad_token_id"])) if ids.dtype.kind == "i"]


def _tokens_usable(call: Call) -> bool:
    if setting(call, "repetition_penalty", 1) != 1 or call.attr("no_repeat_ngram_size"):
        return all(in_vocabulary(ids, _logits_width(call)) for ids in _tokens(call))
    return all(within(ids, -_LARGEST_TOKEN, _LARGEST_TOKEN) for ids in _tokens(call))


def _batch_by_vocabulary(name: str) -> Rule:
    return _shaped(name, lambda call: (len(call[0]), _logits_width(call)), "(batch_size, vocab_size)")


def _shared_rules() -> list[Rule]:
    return [
        Assumption("logits-declared", _logits_width, "The decoder declares the width of its logits."),
        Assumption(
            "feeds-suit-family",
            _feeds_suit_family,
            "Inputs and subgraphs are those of the model type: features for Whisper, tokens otherwise.",
        ),
        Assumption(
            "single-precision",
            partial(_all_given, _SETTINGS, lambda tensor: tensor.dtype != FLOAT16),
            "The spec does not say which type the scores have where the settings' is not that of the logits.",
        ),
        Rule(
            "input_ids-rank",
            lambda call: call[0].ndim == (3 if call.attr("model_type") == WHISPER else 2),
            "input_ids has rank 2, or 3 for Whisper's features.",
        ),
        Rule(
            "decoder_input_ids-shape",
            lambda call: (ids := given(call, "decoder_input_ids")) is None or ids.shape[:-1] == call[0].shape[:1],
            "The shape of decoder_input_ids is (batch_size, initial_sequence_length).",
        ),
        Rule(
            "settings-single",
            partial(_all_given, _SETTINGS, lambda tensor: tensor.size == 1),
            "Lengths, counts, penalties and the other settings have shape (1).",
        ),
        Rule(
            "settings-flat",
            partial(_all_given, _SETTINGS, lambda tensor: tensor.ndim <= 1),
            "A setting is a scalar or has shape (1).",
            lenient=True,
        ),
        Assumption(
            "inputs-non-empty",
            partial(_all_given, ("input_ids", "decoder_input_ids"), np.size),
            "Nothing says what follows an empty prompt.",
        ),
        Rule(
            "vocab_size-within-logits",
            lambda call: call.attr("vocab_size", -1) <= _logits_width(call),
            "vocab_size does not exceed the width of the decoder's logits.",
        ),
        Assumption(
            "vocab_size-whole",
            lambda call: call.attr("vocab_size", -1) in (-1, _logits_width(call)),
            "The spec does not say what logits beyond vocab_size stand for.",
        ),
        _shaped("vocab_mask", lambda call: (_logits_width(call),), "(vocab_size)"),
        _batch_by_vocabulary("prefix_vocab_mask"),
        _batch_by_vocabulary("presence_mask"),
        _shaped("attention_mask", lambda call: call[0].shape, "that of input_ids"),
        Rule(
            "max_length-beyond-prompt",
            lambda call: setting(call, "max_length") > prompt(call).shape[1],
            "max_length is greater than the length of the prompt.",
        ),
        Rule(
            "repetition_penalty-positive",
            lambda call: setting(call, "repetition_penalty", 1) > 0,
            "repetition_penalty accepts values greater than 0.",
        ),
        Refusable(
            "min_length-ordinary",
            lambda call: 0 <= setting(call, "min_length", 0) < setting(call, "max_length"),
            "min_length is a length under max_length.",
        ),
        Assumption("special-tokens-known", _special_tokens_known, "The special tokens belong to the vocabulary."),
        Assumption(
            "tokens-usable",
            _tokens_usable,
            "The spec does not say how a token outside the vocabulary is penalised, or what a huge one does.",
        ),
        Refusable(
            "tokens-known",
            lambda call: all(in_vocabulary(ids, _logits_width(call)) for ids in _tokens(call)),
            "The prompt and the padding belong to the vocabulary.",
        ),
        Assumption(
            "masks-binary",
            partial(
                _all_given,
                ("vocab_mask", "prefix_vocab_mask", "attention_mask", "presence_mask"),
                lambda mask: in_vocabulary(mask, 2),
            ),
            "Masks hold 0 and 1.",
        ),
        Assumption(
            "ngram-size-plain",
            lambda call: call.attr("no_repeat_ngram_size") >= 0,
            "no_repeat_ngram_size is 0 or a length.",
        ),
        Assumption(
            "scaling-moderate",
            lambda call: (
                0.01 <= setting(call, "repetition_penalty", 1) <= 100
                and 0.01 <= setting(call, "temperature", call.attr("temperature", 1)) <= 100
                and abs(setting(call, "length_penalty", 1)) <= 8
            ),
            "Penalties and the temperature leave the scores distinct and finite.",
        ),
    ]


_TEXT_MODEL = one_of("model_type", GPT, T5)
_BEAM_RULES = (
    *_shared_rules(),
    Rule(
        "returned-within-beams",
        lambda call: 1 <= setting(call, "num_return_sequences") <= setting(call, "num_beams"),
        "1 <= num_return_sequences <= num_beams.",
    ),
    Rule(
        "logits_processor-non-negative",
        lambda call: setting(call, "logits_processor", 0) >= 0,
        "logits_processor accepts values from 0.",
    ),
    Assumption(
        "words-to-rank", lambda call: _logits_width(call) > 1, "The spec does not say how beams share one word."
    ),
    Assumption(
        "timestamps-known",
        lambda call: (
            not setting(call, "logits_processor")
            or 0 < call.attr("beginning_timestamp_token_id", 0) < _logits_width(call)
        ),
        "The spec describes no logits processor; timestamps at least need the first of their tokens.",
    ),
    flags("early_stopping"),
)

declare("com.microsoft::GreedySearch", greedy_calls, [_TEXT_MODEL, *_shared_rules(), *INTERFACE_RULES], greedy_search)
declare(
    "com.microsoft::Sampling",
    sampling_calls,
    [
        _TEXT_MODEL,
        *_shared_rules(),
        flags("custom"),
        Refusable("seed-non-negative", lambda call: setting(call, "seed", 0) >= 0, "A seed is not negative."),
        Assumption(
            "filter-plain",
            lambda call: (
                0 <= call.attr("top_p") <= 1
                and 0 <= call.attr("min_tokens_to_keep") < _logits_width(call)
                and call.attr("filter_value") <= -1e6
            ),
            "top_p is a probability, some token may be filtered, and a filtered token has no chance.",
        ),
        Assumption(
            "presence-custom",
            lambda call: abs(call.attr("presence_penalty")) <= (100 if call.attr("custom") else 0),
            "The presence penalty is moderate, and belongs to custom sampling.",
        ),
        Assumption(
            "no-debug-output", lambda call: not call.wants(1), "The spec does not say which step filtered_logits is of."
        ),
        *INTERFACE_RULES,
    ],
    sampling,
    deterministic=False,
)
declare(
    "com.microsoft::BeamSearch",
    beam_calls,
    [one_of("model_type", GPT, T5, WHISPER), *_BEAM_RULES, *INTERFACE_RULES],
    beam_search,
)
declare(
    "com.microsoft::WhisperBeamSearch",
    whisper_calls,
    [
        one_of("model_type", WHISPER),
        *_BEAM_RULES,
        Assumption(
            "no-cross-attention-output",
            lambda call: (
                not (call.wants(3) or call.attr("decoder_output_cross_qk"))
                and _all_given(("cross_qk_layer_head", "extra_decoding_ids"), lambda _: False, call)
            ),
            "The spec does not say how a decoder hands over cross attention scores, or takes extra ids.",
        ),
        *INTERFACE_RULES,
    ],
    beam_search,
)
