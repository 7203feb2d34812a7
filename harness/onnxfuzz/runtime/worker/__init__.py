"""The process that touches the runtime.

It runs in the runtime's own interpreter, so it imports only NumPy, the runtime and this folder.
"""
