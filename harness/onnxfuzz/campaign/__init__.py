"""Campaigns: slices of fuzzing on many cores, and the folder that holds what they find."""
