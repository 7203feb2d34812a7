"""A file that is run as its bytes, with nothing asked of the runtime but that it stays safe."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from hypothesis_onnx.case import Case, Node, Port, Settings, Value
from hypothesis_onnx.generation.malformed import external, protobuf, rules
from hypothesis_onnx.generation.malformed.flaws import flaws_in
from hypothesis_onnx.generation.malformed.message import Message, UndecodableError
from hypothesis_onnx.generation.malformed.tensor_flaws import byte_count
from hypothesis_onnx.generation.malformed.text import lines_of
from hypothesis_onnx.model_file import ModelFile, StoredOutputs, file_of, from_file
from hypothesis_onnx.schemas.catalogue import Catalogue
from onnxfuzz.targets.formats import flatbuffer, layouts

# The family of such cases, and the operator of the one node that stands for the file.
MALFORMED = "malformed"
ONNX_NAME, ORT_NAME, ADAPTER_NAME = FILE_NAMES = ("model.onnx", "model.ort", "adapter.onnx_adapter")
# As the location of external data, these make the runtime take the offset for an address.
MEMORY_MARKERS = ("*/_ORT_MEM_ADDR_/*", "*/_ORT_NATIVE_ENDIAN_MEM_ADDR_/*")
# Attributes whose value the runtime may open as a path. No generated file holds one.
PATH_ATTRIBUTES = (b"locale", b"ep_cache_context")
_FLATBUFFERS = {
    ORT_NAME: (layouts.ORT["InferenceSession"], layouts.ORT_IDENTIFIER),
    ADAPTER_NAME: (layouts.ADAPTER["Adapter"], layouts.ADAPTER_IDENTIFIER),
}
_LOCATION = external.LOCATION.encode()
_LARGEST_DECOY = 1 << 26
_NODES, _OPSETS = (Node(MALFORMED, (), ()),), {"": 0}


@dataclass(frozen=True)
class MalformedFile(ModelFile):
    """Make one with `of_bytes` or `of_tree`, which see to it that it names no file of the user's."""

    is_decoy_empty: bool = False
    # The same model as nodes and values, if it was made from them. They make the better finding.
    nodes: Case | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of_bytes(cls, content: bytes, name: str, beside: dict[str, bytes]) -> "MalformedFile":
        """Two parsers may read odd bytes differently, so a model that may name a file is written anew."""
        file = cls(content, beside, name)
        if name != ONNX_NAME or _LOCATION not in content:
            return file
        if file.tree is None:
            return replace(file, content=content.replace(_LOCATION, _LOCATION.upper()))
        return cls.of_tree(file.tree, name, beside)

    @classmethod
    def of_tree(cls, tree: Message, name: str, beside: dict[str, bytes]) -> "MalformedFile":
        if name == ONNX_NAME:
            tree = external.confined(tree) if _LOCATION in protobuf.encode(tree) else tree
            file = cls(protobuf.encode(tree), beside, name)
        else:
            file = cls(flatbuffer.encode(tree, _FLATBUFFERS[name][1]), beside, name)
        vars(file)["tree"] = tree
        return file

    def __getstate__(self) -> dict[str, Any]:
        """The tree is made again where it is needed."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def tree(self) -> Message | None:
        with suppress(UndecodableError):
            if self.name == ONNX_NAME:
                return protobuf.decode(self.content)
            kind, identifier = _FLATBUFFERS[self.name]
            return flatbuffer.decode(self.content, kind) if self.content[4:8] == identifier else None
        return None

    def flaws(self, catalogue: Catalogue | None) -> rules.Flaws:
        """With no catalogue, nodes are not held to their schemas."""
        if self.tree is None:
            return {rules.ENCODING.name: rules.ENCODING}
        if self.name != ONNX_NAME:
            return layouts.flaws_in(self.tree)
        found = flaws_in(self.tree, self.beside, catalogue)
        if rules.EXTERNAL_LOCATION.name in found and any(each.encode() in self.content for each in MEMORY_MARKERS):
            found[rules.EXTERNAL_ADDRESS.name] = rules.EXTERNAL_ADDRESS
        return found

    @property
    def needs_folder(self) -> bool:
        """Given bytes, the runtime tells the format by them, and looks for external data in the current folder."""
        if self.beside or self.name == ADAPTER_NAME:
            return True
        return _LOCATION in self.content if self.name == ONNX_NAME else self.content[4:8] != layouts.ORT_IDENTIFIER

    @cached_property
    def decoy_size(self) -> int | None:
        """None unless the model has a path out of its folder."""
        tensors = self.tree.all("Tensor") if self.name == ONNX_NAME and self.needs_folder and self.tree else []
        ways_out = {*external.PATHS_OUT, *external.LINKS_OUT} - self.beside.keys()
        sizes = [byte_count(tensor) for tensor in tensors if not ways_out.isdisjoint(external.locations(tensor))]
        return None if not sizes else 0 if self.is_decoy_empty else min(max(sizes), _LARGEST_DECOY)

    @property
    def ports(self) -> tuple[list[str], list[str]]:
        """The names of the inputs and of the outputs."""
        if self.tree is None or self.name == ADAPTER_NAME:
            return [], []
        if self.name == ORT_NAME:
            graph = self.tree["model"]["graph"]
            return list(graph["inputs"]), list(graph["outputs"])
        graph = self.tree["graph"]
        return [port["name"] for port in graph["input"]], [port["name"] for port in graph["output"]]

    def lines(self) -> list[str]:
        beside = [f"{name!a} beside it, {len(content):,} bytes" for name, content in self.beside.items()]
        said = "which cannot be decoded" if self.tree is None else "which holds:"
        held = [f"  {line}" for line in lines_of(self.tree)] if self.tree else []
        return [f"{self.name}, {len(self.content):,} bytes, {said}", *held, *beside]


def is_text(name: str) -> bool:
    """The runtime's Python API takes no name with bytes that are not UTF-8."""
    return name.isascii() or not any("\ud800" <= each <= "\udfff" for each in name)


def malformed_case(
    file: MalformedFile, feeds: Mapping[str, Value], settings: Settings, stored: StoredOutputs | None = None
) -> Case:
    """It feeds those of `feeds` that the file has inputs for, and asks for all its outputs."""
    inputs, outputs = file.ports
    values = {name: feeds[name] for name in inputs if name in feeds}
    ports = tuple([Port(name) for name in outputs if is_text(name)])
    # A config entry could have the runtime read the file in another format than the one that was checked.
    how = settings._replace(config=()) if settings.config else settings
    return from_file(Case(_NODES, _OPSETS, values, dict.fromkeys(values, "undeclared"), ports, how), file, stored)


def malformed_file_of(case: Case) -> MalformedFile | None:
    file = file_of(case) if case.nodes[0].op_type == MALFORMED else None
    return file if type(file) is MalformedFile else None
