"""Finding a runtime and running cases on it, in isolation."""
