"""Errors that reach the user as one message."""


class OnnxfuzzError(Exception):
    """Wrong usage, bad input, or a failure of the harness. The command line exits with status 2."""
