"""The standard operators for language models."""
