"""Where a model's external data may lie. A path that leaves its folder leads only to a decoy that the harness makes."""

from pathlib import PureWindowsPath

from hypothesis_onnx.generation.malformed.message import Message

EXTERNAL = 1  # a tensor's `data_location`
LOCATION = "location"

# The two folders lie side by side. One name starts with the other, which a check by prefix would let pass.
MODEL_FOLDER, DECOY = "model", "model-outside/decoy.bin"
INNER_FOLDER, FILE_LINK, FOLDER_LINK = "onnxfuzz-inner", "onnxfuzz-link.bin", "onnxfuzz-link"
# No file can have this path. The decoy's own takes its place, padded to the same length, when the model is run.
ABSOLUTE = "/dev/null/decoy.bin".rjust(250, "/")
PATHS_OUT = (f"../{DECOY}", f"{INNER_FOLDER}/../../{DECOY}", f"./../{DECOY}", ABSOLUTE)
LINKS_OUT = (FILE_LINK, f"{FOLDER_LINK}/decoy.bin")


def leaves_folder(name: str) -> bool:
    """Whether any system may read a name as a path out of the folder."""
    path = PureWindowsPath(name)
    return bool(path.anchor) or name.startswith(("/", "\\")) or ".." in path.parts or "\0" in name


def locations(tensor: Message) -> list[str]:
    return [entry["value"] for entry in tensor["external_data"] if entry["key"] == LOCATION]


def confined(model: Message) -> Message:
    """The model with each path out of its folder turned to the start of the decoy."""
    for path, tensor in model.sites.get("Tensor", ()):
        if strays := [name for name in locations(tensor) if name not in PATHS_OUT and leaves_folder(name)]:
            way_out = ABSOLUTE if strays[0].startswith("/") else PATHS_OUT[0]
            entries = [entry for entry in tensor["external_data"] if entry["key"] != "offset"]
            turned = tuple(entry.but(value=way_out) if entry["key"] == LOCATION else entry for entry in entries)
            model = model.with_at(path, tensor.but(external_data=turned))
    return model
