"""How ONNX Runtime's source is arranged, as far as naming its compiled code needs."""

import re

# Every operator kernel and every optimiser pass derives from one of these.
KERNEL_BASES = ("onnxruntime::OpKernel", "onnxruntime::GraphTransformer", "onnxruntime::RewriteRule")
# Its checks compile in the name of their function, as `__PRETTY_FUNCTION__` gives it.
FUNCTION_TEXT = re.compile(r"[\w:<>,*&{} ()]*?\b(onnxruntime::|Mlas)[\w:<>,*&{}~ ]+(\(\))?\(.*[)\]>t]")
SOURCE_FILE = re.compile(r"[\w./+-]*/[\w+-]+\.(cc|cpp|c|h|hpp|inc)")
# A message for the log names its place as a check does, and then its category.
LOG_CATEGORY = re.compile(r"onnxruntime|System|VLOG\d*")
NAMESPACE = "onnxruntime::"
# The library of kernels for each processor. It has almost no checks, so its files are not known in a wheel.
MLAS_FOLDER = "mlas/"
KERNEL_FOLDERS = ("onnxruntime/core/providers/cpu/", "onnxruntime/contrib_ops/cpu/")
_PLUMBING = re.compile(r"/core/(framework/|session/|common/|platform/|util/thread_|graph/(graph|model)\.)|/python/|^/")
_BUILD_FOLDER = re.compile(r".*?/(?=(include/onnxruntime|onnxruntime/(core|contrib_ops|python|lora)|_deps)/)")


def relative_path(path: str) -> str:
    """A source file's path in the repository, or among the dependencies of a build."""
    prefix = _BUILD_FOLDER.match(path)
    return path[prefix.end() :] if prefix else path


def stem(name: str) -> str:
    """What `dir/roi_pool.cc` and `RoiPool::Compute` have in common."""
    return name.rpartition("/")[2].partition(".")[0].replace("_", "").lower()


def is_of_a_kernel(path: str) -> bool:
    """The path may lack its first folders."""
    return "/cpu/" in f"/{path}"


def is_plumbing(path: str) -> bool:
    """Whether a file is one that nearly every stack passes through, so that it says nothing about a defect."""
    return bool(_PLUMBING.search(path))
