"""Changes to a model's tensors: their data, their dimensions, their sparse forms and their external data."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from hypothesis_onnx.dtypes import BOOL, BY_CODE, CODE, INT64, STRING
from hypothesis_onnx.generation.malformed import external
from hypothesis_onnx.generation.malformed.draft import (
    MAIN,
    VAST,
    Attribute,
    Change,
    Draft,
    Entry,
    Node,
    Tensor,
    ValueInfo,
)
from hypothesis_onnx.generation.malformed.message import Message, Path, replaced
from hypothesis_onnx.generation.malformed.protobuf import ONNX
from hypothesis_onnx.generation.malformed.tensor_flaws import TYPED_FIELDS, byte_count, element_count, typed_field

_DATA_FILE = "data.bin"
_MOST_AXES = 32
_INDEX_TYPES = {7: "q", 6: "i", 5: "h", 3: "b"}
_ONE = {"float_data": 1.0, "double_data": 1.0, "string_data": "a"}


def _is_whole(tensor: Message) -> bool:
    """Whether its raw data is what its type and dimensions say. Strings have none."""
    has_form = (
        tensor["data_type"] in BY_CODE and min(tensor["dims"], default=0) >= 0 and len(tensor["dims"]) <= _MOST_AXES
    )
    return has_form and tensor["data_type"] != CODE[STRING] and 0 < len(tensor["raw_data"]) == byte_count(tensor)


def _typed(tensor: Message) -> Message:
    """The same elements in the field for their type."""
    dtype, field = BY_CODE[tensor["data_type"]], typed_field(tensor["data_type"])
    wide = {"float_data": "f4", "double_data": "f8"}.get(
        field
    ) or f"{'i' if dtype.kind == 'i' else 'u'}{dtype.itemsize}"
    return tensor.but(raw_data=None, **{field: tuple(np.frombuffer(tensor["raw_data"], wide).tolist())})


def _any_tensor(draft: Draft) -> tuple[Path, Message]:
    path, tensor = draft.pick("Tensor")
    return path, _typed(tensor) if _is_whole(tensor) and draft.chance(0.35) else tensor


def other_length(draft: Draft) -> None:
    path, tensor = _any_tensor(draft)
    field = draft.one_of([name for name in ("raw_data", *TYPED_FIELDS) if tensor[name]])
    data = tensor[field]
    options = (data[: len(data) // 2], data[:-1], data[:0], None, data[:1], data + data, data + data[:1], data * 40)
    draft.put(path, tensor.but(**{field: draft.choice(options)}))


def other_dims(draft: Draft) -> None:
    path, tensor = _any_tensor(draft)
    dims = tensor["dims"] or (1,)
    at, vast = draft.position(dims), draft.choice(VAST)
    extent = draft.choice((dims[at] + 1, dims[at] * 4096 % 2**62, vast, vast, -1, -dims[at] % 2**62 - 2**62, -vast, 0))
    options = (*[replaced(dims, at, extent)] * 5, (), (*dims, 2**32, 2**32), (-1, -1, *dims), (0, vast), (1,) * 70)
    draft.put(path, tensor.but(dims=draft.choice(options)))


def other_field(draft: Draft) -> None:
    path, tensor = _any_tensor(draft)
    field = draft.choice(TYPED_FIELDS)
    count = draft.choice((min(element_count(tensor["dims"]), 1024), 1))
    emptied = (
        tensor
        if draft.chance()
        else tensor.but(**{name: None for name in ("raw_data", *TYPED_FIELDS) if name in tensor})
    )
    draft.put(path, emptied.but(**{field: (_ONE.get(field, 1),) * count}))


def other_type(draft: Draft) -> None:
    path, tensor = _any_tensor(draft)
    code = draft.choice((0, -1, 99, 2**31 - 1, CODE[STRING], *[draft.choice(list(BY_CODE))] * 4))
    draft.put(path, tensor.but(data_type=code))


def wild_bools(draft: Draft) -> None:
    def holds_bools(tensor: Message) -> bool:
        return bool(tensor["data_type"] == CODE[BOOL] and tensor["raw_data"])

    if not any(map(holds_bools, draft.root.all("Tensor"))):
        _add_bools(draft)
    path, tensor = draft.pick("Tensor", holds_bools)
    wild = bytes(draft.choice((2, 255, 128, 0, 1)) for _ in tensor["raw_data"][:16])
    draft.put(path, tensor.but(raw_data=wild + tensor["raw_data"][16:]))


def _add_bools(draft: Draft) -> None:
    """Few models have a constant of bools, so this one gains two, and a node that reads them."""
    graph, operator = draft.root["graph"], draft.choice(("Cast", "Equal", "Xor", "And", "Or", "Not"))
    for name in ("left", "right"):
        graph = graph.plus(initializer=Tensor(name=name, dims=(4,), data_type=CODE[BOOL], raw_data=b"\1" * 4))
    node = Node(op_type=operator, input=("left", "right")[: 1 + (operator not in ("Cast", "Not"))], output=("truth",))
    if operator == "Cast":
        node = node.plus(attribute=Attribute(name="to", type=2, i=draft.choice((6, 1, 2, 7))))
    draft.put(MAIN, graph.plus(node=node, output=ValueInfo(name="truth")))


def _take_initializer(draft: Draft) -> tuple[Path, Message]:
    path, graph = draft.pick("Graph", lambda each: any(map(_is_whole, each["initializer"])))
    at = draft.choice([at for at, each in enumerate(graph["initializer"]) if _is_whole(each)])
    draft.put(path, graph.but(initializer=replaced(graph["initializer"], at)))
    return path, graph["initializer"][at]


def _as_constant(draft: Draft, path: Path, name: str, attribute: Message) -> None:
    node = Node(op_type="Constant", output=(name,), attribute=(attribute,))
    draft.edit(path, node=(node, *draft.root.at(path)["node"]))


def constant_node(draft: Draft) -> None:
    """A runtime turns such a node into an initializer before it has checked anything."""
    path, tensor = _take_initializer(draft)
    _as_constant(draft, path, tensor["name"], Attribute(name="value", type=4, t=tensor))
    at = (*path, ("node", 0))
    if draft.chance(0.3):
        field, value = draft.choice((("attribute", ()), ("output", ()), ("output", (tensor["name"], "more"))))
        draft.edit(at, **{field: value})
    else:
        draft.choice((other_length, other_dims, other_field, other_type))(draft)


def sparse_tensor(draft: Draft) -> None:
    path, dense = _take_initializer(draft)
    dims, size = dense["dims"], math.prod(dense["dims"])
    count, width = min(size, draft.integer(1, 4)), BY_CODE[dense["data_type"]].itemsize
    values = dense.but(dims=(count,), raw_data=dense["raw_data"][: count * width])
    flat, shape = list(range(count)), (count,)
    if dims and draft.chance(0.4):
        flat, shape = np.stack(np.unravel_index(flat, dims), 1).ravel().tolist(), (count, len(dims))  # type: ignore[assignment]
    code, pick, vast = draft.choice((7, 7, 7, 7, 6, 5, 3)), draft.fraction(), draft.choice(VAST)
    if pick < 0.4:
        flat[draft.position(flat)] = draft.choice((size, size + 64, -1, -size - 64, 1 << 20, vast, -vast))
    elif pick < 0.5:
        flat = draft.choice((flat[::-1], flat[:1] * len(flat)))
    elif pick < 0.65:
        shape = draft.choice(((count + 1,), (*shape, 2), (), (count, 0), (vast,), (count, len(dims) + 1)))  # type: ignore[assignment]
        flat = (flat * 64)[: math.prod(shape)] if draft.chance() else flat
    elif pick < 0.8:
        dims = draft.choice(((), (-1, *dims), (0,), (*dims, 2**32, 2**32), (vast,), dims[:-1]))
    elif pick < 0.9:
        values = values.but(dims=draft.choice(((), (count + 7,), (count, 1), (0,), (vast,))))
    sparse = ONNX["SparseTensor"](values=values, indices=_indices(draft, flat, shape, code), dims=dims)
    if draft.chance(0.08):
        sparse = sparse.but(**{draft.choice(("values", "indices")): None})
    if draft.chance(0.25):
        _as_constant(draft, path, dense["name"], Attribute(name="sparse_value", type=11, sparse_tensor=sparse))
    else:
        draft.put(path, draft.root.at(path).plus(sparse_initializer=sparse))


def _indices(draft: Draft, flat: Sequence[int], shape: tuple[int, ...], code: int) -> Message:
    tensor = Tensor(name="indices", dims=shape, data_type=code)
    if code == CODE[INT64] and draft.chance(0.3):
        return tensor.but(int64_data=tuple(flat))
    width = struct.calcsize(_INDEX_TYPES[code])
    return tensor.but(raw_data=b"".join((each % 256**width).to_bytes(width, "little") for each in flat))


def _moved_out(draft: Draft, location: str | None, *more: tuple[str, str], is_beside: bool = True) -> None:
    """One tensor's data goes to a file beside the model, and the tensor names `location`."""
    path, tensor = draft.pick("Tensor", _is_whole)
    if is_beside:
        draft.beside[_DATA_FILE] = tensor["raw_data"]
    pairs = [(external.LOCATION, location), *more] if location is not None else more
    entries = tuple(Entry(key=key, value=value.format(size=len(tensor["raw_data"]))) for key, value in pairs)
    draft.put(path, tensor.but(raw_data=None, data_location=external.EXTERNAL, external_data=entries))


def external_range(draft: Draft) -> None:
    numbers = ("1", "{size}", "{size}0", "4096", "-1", "-4096", "", "x", str(2**64 - 8), *map(str, VAST))
    wrong = [(key, draft.choice(numbers)) for key in draft.choice((["offset"], ["length"], ["offset", "length"]))]
    _moved_out(draft, _DATA_FILE, *wrong)


def external_tensor(draft: Draft) -> None:
    """Its file is as it should be, or short. What is wrong is mostly in the tensor."""
    entries = draft.choice(((), (("length", "{size}"),), (("prepacked_0", draft.choice(_PREPACKED)),)))
    _moved_out(draft, _DATA_FILE, *entries)
    if draft.chance(0.3):
        draft.beside[_DATA_FILE] = draft.beside[_DATA_FILE][: draft.choice((0, 1, -1))]
    else:
        draft.choice((other_dims, other_type, other_field))(draft)


def external_location(draft: Draft) -> None:
    _moved_out(draft, draft.choice((None, "", ".", "missing.bin", "x" * 300)), ("offset", "0"))


def external_way_out(draft: Draft) -> None:
    _moved_out(draft, draft.choice((*external.PATHS_OUT, *external.LINKS_OUT)), is_beside=False)


def external_address(markers: Sequence[str]) -> Change:
    """`markers` are the locations for which a runtime takes the offset as an address. None of these is mapped."""

    def change(draft: Draft) -> None:
        address = draft.choice(("64", "4096", "0"))
        _moved_out(draft, draft.choice(markers), ("offset", address), ("length", "{size}"), is_beside=False)

    return change


_PREPACKED = ("key|0;{size};0", "key|4096;4096;0", "key|", "|", "key|-1;-1;0", "key|0;4611686018427387904;0")
CHANGES: tuple[Change, ...] = (
    *(other_length, other_dims, sparse_tensor) * 4,
    *(other_field, other_type, constant_node) * 2,
    *(external_range, external_tensor, external_location, external_way_out, wild_bools),
)
