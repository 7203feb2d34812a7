"""Model files that break the rules of their format, and what is wrong with each."""
