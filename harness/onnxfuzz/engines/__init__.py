"""Engines supply the choices that strategies turn into cases."""
