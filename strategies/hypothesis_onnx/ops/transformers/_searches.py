"""References for greedy search, sampling and beam search over the models of `_language_models`."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import FLOAT, INT32, INT64, Array
from hypothesis_onnx.ops.bert.ngram_repeat_block import repeating_tokens
from hypothesis_onnx.ops.transformers._language_models import GPT, T5, recognised_model
from hypothesis_onnx.results import Close, Satisfying, UnspecifiedError, affordable, fits, wide
from hypothesis_onnx.schemas.catalogue import Schema

# Scores that are closer than this share of their size may be ranked either way in float32.
_TIE = 2e-5

_positions: dict[Schema, dict[str, int]] = {}


def given(call: Call, name: str) -> Array | None:
    """An input by name, since the operators order theirs differently. None if the call or the operator lacks it."""
    positions = _positions.get(call.schema)
    if positions is None:
        positions = _positions[call.schema] = {each.name: index for index, each in enumerate(call.schema.inputs)}
    return call.optional(positions[name]) if name in positions else None


def setting(call: Call, name: str, default: Any = None) -> Any:
    """The value of an input that holds one."""
    tensor = given(call, name)
    return default if tensor is None else tensor.item()


def prompt(call: Call) -> Array:
    """The tokens with which the output sequences start."""
    if call.attr("model_type") == GPT:
        return call[0]
    forced = given(call, "decoder_input_ids")
    return np.full((len(call[0]), 1), call.attr("decoder_start_token_id")) if forced is None else forced


class _TieError(Exception):
    """Rounding, or a choice among forbidden tokens, decides how the search goes on."""


def _ranked(scores: Array, count: int) -> Array:
    """The positions of the best `count` scores of each row, in order."""
    order = np.argsort(-scores, axis=1)[:, : count + 1]
    best = scores[np.arange(len(scores))[:, None], order]
    if (
        not np.isfinite(best[:, :count]).all()
        or (best[:, :-1] - best[:, 1:] <= _TIE * (1 + np.abs(best[:, :-1]))).any()
    ):
        raise _TieError
    return order[:, :count]


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


class _Decoder:
    """The scores of the next token, after the penalties and masks that a call asks for."""

    def __init__(self, call: Call) -> None:
        model = recognised_model(call)
        if model is None:
            raise UnspecifiedError("the subgraphs are not a model that the reference can predict")
        self.call, self.model = call, model
        self.vocabulary = model.table.shape[1]
        self.eos, self.pad = call.attrs["eos_token_id"], call.attrs["pad_token_id"]
        self.prompt = prompt(call).astype(INT64)
        self.batch, self.start = self.prompt.shape
        self.length = setting(call, "max_length")
        affordable(self.batch * (self.length - self.start) * (setting(call, "num_beams", 1) * self.vocabulary + 2000))
        self.min_length = setting(call, "min_length", 0)
        self.penalty = setting(call, "repetition_penalty", 1.0)
        self.temperature = setting(call, "temperature", call.attr("temperature", 1.0))
        self.vocab_mask, self.prefix_mask = given(call, "vocab_mask"), given(call, "prefix_vocab_mask")
        self.first_context, self.context, self.growth = self._contexts()

    def _contexts(self) -> tuple[Array, Array, int]:
        """What the model is fed besides tokens: at the first step, at the second, and how that grows with each."""
        source, mask, layout = self.call[0], given(self.call, "attention_mask"), self.model.layout
        if layout.family == GPT:
            real = source != self.pad
            count = real.sum(1)
            # Padding has position 0, and does not count towards the position of later tokens.
            position = np.where(real[:, -1], count - 1, 0)
            if layout.memory == "none":
                return position, count, 1
            attended = count if mask is None else mask.sum(1)
            return position + attended, count + attended + 1, 2
        if layout.family == T5:
            attended = np.logical_or.accumulate(source != self.pad, 1) if mask is None else mask
            total = source.sum(1) + attended.sum(1)
        else:
            total = np.sign(wide(source)).sum((1, 2)).astype(INT64)
        return total, total, 0

    def logits(self, sequences: Array, owners: Array) -> Array:
        """`owners` gives the row of the batch to which each sequence belongs."""
        step = sequences.shape[1] - self.start
        context = self.context + (step - 1) * self.growth if step else self.first_context
        return self.model.logits(sequences, context[owners], not step)

    def processed(self, scores: Array, sequences: Array, owners: Array) -> Array:
        if self.penalty != 1:
            rows = np.arange(len(scores))[:, None]
            seen = scores[rows, sequences]
            scores[rows, sequences] = np.where(seen < 0, seen * self.penalty, seen / self.penalty)
        if 0 < (size := self.call.attr("no_repeat_ngram_size")) <= sequences.shape[1]:
            scores[repeating_tokens(sequences, size)] = -np.inf
        if self.vocab_mask is not None:
            scores[:, self.vocab_mask == 0] = -np.inf
        if self.prefix_mask is not None and sequences.shape[1] == self.start:
            scores[self.prefix_mask[owners] == 0] = -np.inf
        if sequences.shape[1] < self.min_length:
            scores[:, self.eos] = -np.inf
        return np.asarray(scores / self.temperature)

    def scores(self, sequences: Array, owners: Array) -> Array:
        return self.processed(self.logits(sequences, owners), sequences, owners)

    def padded(self, sequences: list[Any], shape: tuple[int, ...]) -> Close:
        """Sequences without their end token, as an output. The contract lets padding start on or after that token."""
        output, ends = np.full((len(sequences), self.length), self.pad), np.zeros((len(sequences), self.length), bool)
        for row, tokens in enumerate(sequences):
            output[row, : len(tokens)] = tokens
            ends[row, len(tokens) : len(tokens) + 1] = self.eos != self.pad
        return Close(output.reshape(shape), INT32, free=ends.reshape(shape))


def greedy_search(call: Call) -> Close | Satisfying:
    decoder = _Decoder(call)
    shape = (decoder.batch, decoder.length)
    sequences, owners = decoder.prompt, np.arange(decoder.batch)
    finished: dict[int, Array] = {}
    while len(owners) and sequences.shape[1] < decoder.length:
        try:
            tokens = _ranked(decoder.scores(sequences, owners), 1)
        except _TieError:
            return Satisfying(INT32, shape)
        going = tokens[:, 0] != decoder.eos
        finished.update(zip(owners[~going], sequences[~going]))
        sequences, owners = np.concatenate((sequences, tokens), 1)[going], owners[going]
    finished.update(zip(owners, sequences))
    return decoder.padded([finished[row] for row in range(decoder.batch)], shape)


def _nucleus(call: Call, scores: Array) -> Array:
    """The tokens that may be sampled, with those included that rounding could let in."""
    if (presence := given(call, "presence_mask")) is not None:
        scores = scores - presence * call.attr("presence_penalty")
    possible = np.isfinite(scores)
    top_p, fewest = call.attr("top_p"), call.attr("min_tokens_to_keep")
    if not top_p and not fewest:
        # No token is needed to reach a mass of 0, so only the masks say anything.
        return np.asarray(possible)
    better = scores[:, None, :] > scores[:, :, None] + _TIE * (1 + np.abs(scores[:, :, None]))
    mass = (better * np.exp(_log_softmax(scores))[:, None, :]).sum(2)
    return np.asarray(possible & ((mass < top_p + 1e-4) | (better.sum(2) < fewest)))


def sampling(call: Call) -> Satisfying:
    decoder = _Decoder(call)
    affordable(decoder.batch * decoder.vocabulary**2)
    rows = np.arange(decoder.batch)

    def could_be_sampled(sequences: Array, _: list[Any]) -> bool:
        words = sequences.clip(0, decoder.vocabulary - 1)
        words[:, : decoder.start] = decoder.prompt
        # A padding token may be a sampled word or may stand for the end, so both readings are followed.
        going = (sequences[:, : decoder.start] == decoder.prompt).all(1)
        ended = stuck = np.zeros_like(going)
        for length in range(decoder.start, decoder.length):
            with np.errstate(all="ignore"):
                allowed = _nucleus(call, decoder.scores(words[:, :length], rows))
            # Nothing says how a sequence goes on once every word is forbidden.
            stuck = stuck | (going & ~allowed.any(1))
            tokens = sequences[:, length]
            padding, end = tokens == decoder.pad, tokens == decoder.eos
            ended = (ended & padding) | (going & allowed[:, decoder.eos] & (padding | end))
            going = going & allowed[rows, words[:, length]] & (tokens == words[:, length]) & ~end
        return bool((going | ended | stuck).all())

    return Satisfying(INT32, (decoder.batch, decoder.length), could_be_sampled)


def _exceeds(left: float, right: float) -> bool:
    if abs(left - right) <= _TIE * max(abs(left), abs(right)):
        raise _TieError
    return left > right


def _beams_of(decoder: _Decoder, row: int, history: Array) -> list[tuple[float, Array]]:
    """The best hypotheses for one row of the batch, with their scores. Each step's scores go into `history`."""
    call, width = decoder.call, history.shape[1]
    exponent = setting(call, "length_penalty", 1.0)
    sequences, totals = decoder.prompt[row : row + 1], np.zeros(1)
    kept: list[tuple[float, Array]] = []

    def keep(total: float, tokens: Array) -> None:
        score = total / len(tokens) ** exponent
        kept.insert(sum(_exceeds(other, score) for other, _ in kept), (score, tokens))
        del kept[width:]

    for step in range(len(history)):
        owners = np.full(len(sequences), row)
        scores = decoder.processed(_log_softmax(decoder.logits(sequences, owners)), sequences, owners) + totals[:, None]
        history[step, : len(scores)] = scores
        # A beam ends if its end token is among the best `width` continuations; as many others go on.
        best = _ranked(scores.reshape(1, -1), width)[0]
        top = scores.flat[best[0]]
        if ending := [each // decoder.vocabulary for each in best.tolist() if each % decoder.vocabulary == decoder.eos]:
            for beam in ending:
                keep(scores[beam, decoder.eos], sequences[beam])
            scores[:, decoder.eos] = -np.inf
            best = _ranked(scores.reshape(1, -1), width)[0]
        if len(best) < width:
            raise _TieError
        if len(kept) == width:
            # The two are the same number when the worst hypothesis is the best continuation of this step.
            worst, attainable = kept[-1][0], top / sequences.shape[1] ** exponent
            if call.attr("early_stopping") or worst == attainable or _exceeds(worst, attainable):
                return kept
        beams, tokens = np.divmod(best, decoder.vocabulary)
        sequences, totals = np.concatenate((sequences[beams], tokens[:, None]), 1), scores.ravel()[best]
    for total, tokens in zip(totals.tolist(), sequences):
        keep(total, tokens)
    return kept


def beam_search(call: Call) -> tuple[Any, ...]:
    decoder = _Decoder(call)
    batch, returned, steps = decoder.batch, setting(call, "num_return_sequences"), decoder.length - decoder.start
    # Kernels reserve scratch space that grows with the square of the number of beams.
    affordable(batch * setting(call, "num_beams") ** 2 * 400)
    shape = fits((batch, returned, decoder.length), INT32)
    history = np.full(fits((steps, batch, setting(call, "num_beams"), decoder.vocabulary), FLOAT), -np.inf)
    silence = None
    if call.wants(4):
        first = _log_softmax(decoder.logits(decoder.prompt, np.arange(batch)))
        silence = Close(np.exp(first[:, call.attrs["no_speech_token_id"]]), FLOAT, 64)
    try:
        if setting(call, "logits_processor"):
            # The rules for timestamps are documented nowhere.
            raise _TieError
        best = [each for row in range(batch) for each in _beams_of(decoder, row, history[:, row])[:returned]]
    except _TieError:
        return Satisfying(INT32, shape), Satisfying(FLOAT, shape[:2]), Satisfying(FLOAT, history.shape), None, silence
    # Each step adds the error of a log-softmax, which is absolute and is then scaled like the score.
    ulps, scale = 16 + steps, steps * max(decoder.penalty, 1) / decoder.temperature
    shortest_divisor = min(each ** setting(call, "length_penalty", 1.0) for each in (decoder.start, decoder.length))
    return (
        decoder.padded([tokens for _, tokens in best], shape),
        Close(np.reshape([score for score, _ in best], shape[:2]), FLOAT, ulps, scale / shortest_divisor),
        Close(history, FLOAT, ulps, scale, free=np.isinf(history)),
        None,
        silence,
    )
