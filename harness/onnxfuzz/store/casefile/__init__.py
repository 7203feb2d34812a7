"""The case file: readable, lossless, versioned JSON."""

from onnxfuzz.store.casefile.reading import StoredCase, parse_case, read_case
from onnxfuzz.store.casefile.writing import FORMAT, CaseFileError, case_text

__all__ = ["FORMAT", "CaseFileError", "StoredCase", "case_text", "parse_case", "read_case"]
