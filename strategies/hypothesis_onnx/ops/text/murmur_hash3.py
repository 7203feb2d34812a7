"""MurmurHash3."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.dtypes import INT32, STRING, Array
from hypothesis_onnx.rules import Rule

_WORD = 0xFFFFFFFF


def _rotated(word: Any, bits: int) -> Any:
    return (word << bits | word >> (32 - bits)) & _WORD


def _scrambled(word: Any) -> Any:
    return _rotated(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD


def _murmur(words: Any, tail: int, length: int, seed: int) -> Any:
    """MurmurHash3_x86_32 of `length` bytes: whole words, then the rest. A word is an integer, or an array of them."""
    state = seed
    for word in words:
        state = (_rotated(state ^ _scrambled(word), 13) * 5 + 0xE6546B64) & _WORD
    state ^= _scrambled(tail) ^ length
    state = (state ^ state >> 16) * 0x85EBCA6B & _WORD
    state = (state ^ state >> 13) * 0xC2B2AE35 & _WORD
    return state ^ state >> 16


def _hash_text(text: str, seed: int) -> Any:
    data = text.encode()
    words = [int.from_bytes(data[at : at + 4], "little") for at in range(0, len(data) + 1, 4)]
    return _murmur(words[:-1], words[-1], len(data), seed)


def murmur_hash(call: Call) -> Array:
    keys, seed = call[0], call.attr("seed") & _WORD
    if keys.dtype == STRING:
        hashes = np.array([_hash_text(text, seed) for text in keys.ravel()], np.uint64)
    else:
        words = np.frombuffer(keys.tobytes(), "<u4").reshape(-1, keys.itemsize // 4)
        hashes = _murmur(words.T.astype(np.uint64), 0, keys.itemsize, seed)
    return hashes.astype(np.uint32 if call.attr("positive") == 1 else INT32).reshape(keys.shape)


declare(
    "com.microsoft::MurmurHash3",
    lambda draw: draw.call(
        draw.tensor(0, draw.shape(0, 3, limit=40)),
        seed=draw.choice((None, 1, 42, 2**31, _WORD)),
        positive=draw.choice((None, 0, 1)),
    ),
    [
        Rule(
            "seed-range",
            lambda call: 0 <= call.attr("seed") <= _WORD,
            "seed is an unsigned 32-bit integer.",
            lenient=True,
        ),
    ],
    murmur_hash,
    extremes=True,
)
