"""How ONNX Runtime's source is arranged, as far as naming its compiled code needs."""

import re

# Every operator kernel and every optimiser pass derives from one of these.
KERNEL_BASES = ("onnxruntime::OpKernel", "onnxruntime::GraphTransformer", "onnxruntime::RewriteRule")
# Its checks compile in the name of their function, as `__PRETTY_FUNCTION__` gives it.
FUNCTION_TEXT = re.compile(r"[\w:<>,*&{} ()]*?\b(onnxruntime::|Mlas)[\w:<>,*&{}~ ]+(\(\))?\(.*[)\]>t]")
_PLUMBING = re.compile(r"/core/(framework/|session/|common/|platform/|util/thread_|graph/(graph|model)\.)|/python/|^/")
_BUILD_FOLDER = re.compile(r".*?/(?=(include/onnxruntime|onnxruntime/(core|contrib_ops|python|lora)|_deps)/)")


def relative_path(path: str) -> str:
    """A source file's path in the repository, or among the dependencies of a build."""
    prefix = _BUILD_FOLDER.match(path)
    return path[prefix.end() :] if prefix else path


def is_plumbing(path: str) -> bool:
    """Whether a file is one that nearly every stack passes through, so that it says nothing about a defect."""
    return bool(_PLUMBING.search(path))
