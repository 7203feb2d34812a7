"""Operator declarations, one file per family. Every module here is loaded by `declarations()`."""
