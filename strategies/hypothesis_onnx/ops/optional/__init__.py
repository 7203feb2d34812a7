"""Values that may be absent."""
