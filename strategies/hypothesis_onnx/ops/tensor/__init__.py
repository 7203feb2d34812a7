"""Operators that move, select or convert elements."""
