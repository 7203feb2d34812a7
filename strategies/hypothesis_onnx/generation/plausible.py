"""Inputs such as a real model gets, from the names, types and readers of its inputs."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Graph, Map, Node, Optional, Port, Sequence, Value
from hypothesis_onnx.dtypes import BOOL, BY_NAME, FLOATS, STRING, Array, Shape, element_dtype
from hypothesis_onnx.generation.columns import CATEGORY_LISTS, Columns
from hypothesis_onnx.generation.graphs.staging import constant_of
from hypothesis_onnx.subgraphs import all_nodes

PIPELINES = "ai.onnx.ml"  # the domain of their operators
_CACHE = re.compile(r"past|cache|(^|_)state|^[hc]0?$").search
_AGE = re.compile(r"past_key_values|key_values|past|present|^new|^next|(?<![a-z])(in|out)(put)?(?![a-z])|[\W_]|n$|0$")
_AUDIO = re.compile(r"audio|wav|speech|pcm|input_values|signal").search
_SPECTROGRAM = re.compile(r"mel|input_features|fbank").search
# Numbers that steer a model, with their usual values.
_USUAL = {
    r"^scales$": (0.667, 1.0, 0.8),
    r"speed|temperature|penalty|scale|top_?p$|num_beams|num_return|min_length|num_logits": (1,),
    r"^sr$|sampl\w*_rate": (16000,),
    r"^sid$|speaker|lang": (0,),
}
_PASSING_ON = {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Concat", "Slice", "Expand", "Imputer"}
_VOCABULARIES = ("string_vocabulary", "int64_vocabulary")
_MOST_ELEMENTS = 1 << 26


class Sizes(NamedTuple):
    batch: int
    length: int
    side: int  # of an image


# The first is the most likely to run. Odd sizes reach the ends of vectorised loops.
SIZES = (Sizes(1, 16, 224), Sizes(2, 37, 160))
OTHER_SIZES = (Sizes(1, 64, 256), Sizes(1, 1, 32), Sizes(1, 128, 640))
_ROWS = 64  # a table's rows cost little, and each takes its own way through a tree


class Plausible:
    def __init__(self, graph: Graph) -> None:
        self._ports, self._constants = graph.inputs, dict(graph.constants)
        self._readers: defaultdict[str, list[Node]] = defaultdict(list)
        for node in all_nodes(graph.nodes):
            if (tensor := constant_of(node)) is not None:
                self._constants[node.outputs[0]] = tensor
            for body in node.subgraphs:
                self._constants.update(body.constants)
            for name in node.inputs:
                self._readers[name].append(node)
        self._is_tabular = any(node.domain == PIPELINES for node in graph.nodes)
        self._columns = Columns(graph, self._constants)
        made = {_AGE.sub("", port.name.lower()): port.name for port in graph.outputs}
        self._caches = [port for port in graph.inputs if _is_cache(port)]
        # By each input that remembers earlier steps, the output that is fed back to it.
        self.fed_back = {
            port.name: made[key] for port in self._caches if (key := _AGE.sub("", port.name.lower())) in made
        }

    def first(self, sizes: Sizes) -> dict[str, Value]:
        """Raises ValueError for an input that cannot be made up."""
        return self._feeds(sizes, 0, {})

    def following(
        self, sizes: Sizes, feeds: Mapping[str, Value], outputs: Mapping[str, Any], step: int
    ) -> dict[str, Value]:
        """The next step of a decoder: one more token, with the caches that the last step returned."""
        kept = {port.name: feeds[port.name] for port in self._caches}
        kept |= {name: feeds[name] for name in feeds if "encoder" in name}
        for name, output in self.fed_back.items():
            if isinstance(outputs[output], np.ndarray) and outputs[output].size:
                kept[name] = outputs[output]
        return self._feeds(sizes, step, kept)

    def _feeds(self, sizes: Sizes, step: int, kept: Mapping[str, Value]) -> dict[str, Value]:
        random = np.random.default_rng([*sizes, step])
        tokens = next((port for port in self._ports if re.search("input_ids|tokens", port.name)), None)
        is_fixed = tokens and tokens.shape and isinstance(tokens.shape[-1], int)
        length = int(tokens.shape[-1]) if is_fixed else sizes.length  # type: ignore[union-attr,index]
        new = length if is_fixed or not step or not tokens else 1
        past = length + (step - 1) * new if step and tokens else 0
        extents: dict[str, int] = {}
        feeds = {}
        for port in self._ports:
            if port.name in kept:
                feeds[port.name] = kept[port.name]
            elif (port.type or "").startswith("tensor"):
                shape = self._shape(port, sizes, new, past, extents)
                if math.prod(shape) > _MOST_ELEMENTS:
                    raise ValueError(f"input {port.name} has over {_MOST_ELEMENTS:,} elements")
                dtype = element_dtype(port.type or "")
                contents = self._contents(port, shape, random, length, past)
                tensor = np.array(np.broadcast_to(contents, shape), dtype, order="C")
                is_table = self._is_tabular and len(shape) == 2
                feeds[port.name] = self._in_columns_range(port.name, tensor, random) if is_table else tensor
            else:
                feeds[port.name] = self._container(port, sizes, random)
        return feeds

    def _shape(self, port: Port, sizes: Sizes, new: int, past: int, extents: dict[str, int]) -> Shape:
        name = port.name.lower()
        declared = ("", "") if port.shape is None else port.shape
        rows = _ROWS if self._is_tabular else 1
        shape = []
        for axis, extent in enumerate(declared):
            is_batch = "batch" in str(extent).lower() or (not axis and (len(declared) > 1 or "len" in name or rows > 1))
            if isinstance(extent, int):
                size = extent
            elif is_batch:
                size = sizes.batch * rows
            elif "encoder" in name:
                size = sizes.length
            elif port in self._caches:
                size = 0 if port.name in self.fed_back else sizes.length
            elif "mask" in name and axis == len(declared) - 1 and self._caches:
                size = past + new + (0 if self.fed_back else sizes.length)
            else:
                size = _free_extent(name, port, axis, len(declared), sizes, new)
                size = extents.setdefault(extent, size) if extent else size
            shape.append(size)
        return tuple(shape)

    def _contents(self, port: Port, shape: Shape, random: np.random.Generator, length: int, past: int) -> Any:
        name, dtype = port.name.lower(), element_dtype(port.type or "")
        if categories := self._categories(port.name, dtype == STRING):
            return random.choice(np.array(categories, dtype), shape)
        if dtype == STRING:
            return random.choice(np.array(["the", "Quick fox", "two words", "7"], object), shape)
        if "use_cache" in name:
            return past > 0
        if port in self._caches:
            return 0 if port.name in self.fed_back else random.normal(0, 0.5, shape)
        if "mask" in name or dtype == BOOL:
            mask = np.ones(shape)
            if len(shape) == 2 and not self._caches:
                mask[1:, shape[1] * 2 // 3 + 1 :] = 0  # the later rows are padded
            return mask
        for pattern, usual in _USUAL.items():
            if re.search(pattern, name) and math.prod(shape) <= 4:
                return np.resize(usual, shape)
        if dtype in FLOATS:
            return self._floats(port.name, shape, random)
        if "position" in name:
            return past + np.arange(shape[-1] if shape else 1).reshape(shape[-1:])
        if re.search(r"len(gth)?s?$", name):
            return past if "past" in name else length + past
        if re.search("type_id|segment", name):
            return 0
        if len(shape) > 2 and dtype.itemsize == 1:
            return np.clip(128 + 50 * _image(shape, random), 0, 255) + np.iinfo(dtype).min
        return random.integers(0, self._rows(port.name) or 2, shape)

    def _floats(self, name: str, shape: Shape, random: np.random.Generator) -> Array:
        if _AUDIO(name.lower()) and shape:
            time = np.arange(shape[-1]) / 16000
            voice = sum(np.sin(2 * np.pi * 140 * overtone * time) / overtone for overtone in range(1, 9))
            return np.asarray(0.2 * voice * np.sin(2 * np.pi * 2 * time) + random.normal(0, 0.01, shape))
        if len(shape) == 4 or _SPECTROGRAM(name.lower()):
            return _image(shape, random) * (1 if len(shape) == 4 else 0.4)
        return random.normal(0, 0.1 if re.search("style|embed", name.lower()) else 1, shape)

    def _in_columns_range(self, name: str, values: Array, random: np.random.Generator) -> Array:
        """Where an encoder, a scaler or the thresholds of trees say that each column lies."""
        is_text = values.dtype == STRING
        for at in range(values.shape[1]):
            column = name, at
            if listed := [each for each in self._columns.categories[column] if is_text == (type(each) is str)]:
                values[:, at] = random.choice(np.array(listed, values.dtype), len(values))
            elif is_text:
                continue
            elif column in self._columns.scalings:
                offset, factor = self._columns.scalings[column]
                values[:, at] = offset + random.normal(size=len(values)) / factor
            elif known := self._columns.thresholds[column]:
                values[:, at] = random.normal(random.choice(known, len(values)), np.std(known) / 4 or 0.5)
        return values

    def _container(self, port: Port, sizes: Sizes, random: np.random.Generator) -> Value:
        kind, _, inner = (port.type or "untyped")[:-1].partition("(")
        if kind == "optional":
            return Optional(inner, None)
        if kind == "seq" and inner.startswith("tensor"):
            dtype = element_dtype(inner)
            return Sequence(dtype, [random.random(sizes.length).astype(dtype) for _ in range(3)])
        keys = [key for node in self._reached(port.name) for each in _VOCABULARIES for key in node.attrs.get(each, ())]
        if kind == "map" and keys:
            values = random.random(len(keys)).astype(element_dtype(port.type or ""))
            return Map(np.array(keys, BY_NAME[inner.partition(",")[0]]), values)
        raise ValueError(f"input {port.name} is {port.type or 'untyped'}")

    def _categories(self, name: str, is_text: bool) -> list[Any]:
        """All that the first encoders list."""
        lists = [key for key in CATEGORY_LISTS if key.endswith("strings") == is_text]
        return [each for node in self._reached(name) for key in lists for each in node.attrs.get(key, ())]

    def _rows(self, name: str) -> int:
        """Of the shortest table that an input picks from."""
        lengths = []
        for node in self._reached(name):
            if node.op_type in ("Gather", "GatherBlockQuantized") and not node.attrs.get("axis"):
                lengths.append(self._length_of(node.inputs[0]))
            elif node.op_type.endswith("EmbedLayerNormalization"):
                lengths.append(self._length_of(node.inputs[2]))
        return min(filter(None, lengths), default=0)

    def _length_of(self, table: str) -> int:
        if table not in self._constants:
            sources = (name for name in self._constants for node in self._readers[name] if table in node.outputs)
            table = max(sources, key=lambda name: self._constants[name].size, default="")
        return len(self._constants[table]) if table and self._constants[table].ndim > 1 else 0

    def _reached(self, name: str) -> Iterator[Node]:
        """The readers of a value, past the nodes that only pass its elements on."""
        names, seen = [name], {name}
        for each in names:
            for node in self._readers[each]:
                yield node
                picks = node.op_type in ("Gather", "ArrayFeatureExtractor", "StringNormalizer", "Tokenizer")
                if (node.op_type in _PASSING_ON or (picks and node.inputs[0] == each)) and node.outputs[0] not in seen:
                    seen.add(node.outputs[0])
                    names.append(node.outputs[0])


def _is_cache(port: Port) -> bool:
    is_float = (port.type or "").startswith("tensor") and element_dtype(port.type or "") in FLOATS
    return is_float and bool(_CACHE(port.name.lower())) and "hidden_state" not in port.name


def _free_extent(name: str, port: Port, axis: int, rank: int, sizes: Sizes, new: int) -> int:
    if rank == 4:
        channels = 3 if port.shape and port.shape[3] in (1, 3, 4) else 1
        return 3 if axis == channels else sizes.side
    if _AUDIO(name):
        return 1000 * sizes.length if axis == rank - 1 else 1
    if _SPECTROGRAM(name) and rank == 3:
        is_whisper = name == "input_features"
        return 80 if axis == 1 else 3000 if is_whisper else 10 * sizes.length
    return new


def _image(shape: Shape, random: np.random.Generator) -> Array:
    """Patches of several sizes with sharp edges, and a little noise, at about unit variance."""
    image = random.normal(0, 0.1, shape)
    for width in (64, 16, 4):
        steps = [width if extent > 4 else 1 for extent in shape]
        coarse = random.normal(0, math.sqrt(width / 84), [-(-extent // step) for extent, step in zip(shape, steps)])
        image += coarse[np.ix_(*(np.arange(extent) // step for extent, step in zip(shape, steps)))]
    return image
