"""From an expectation and an outcome to a verdict."""
