"""Attention and the other layers of transformer models."""
