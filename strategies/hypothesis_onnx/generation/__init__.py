"""From choices to cases: values, calls, mutations and graphs."""
