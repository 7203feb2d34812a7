"""From a failing case to a finding: confirm it, shrink it, and tell it from those already known."""
