"""Operators that make a tensor from parameters."""
