"""Operator declarations, in folders named as ONNX Runtime names those of its kernels.

Every module here is loaded by being here. One whose name starts with `_` declares nothing.
"""
