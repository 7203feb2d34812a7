"""Arithmetic and matrix products."""
