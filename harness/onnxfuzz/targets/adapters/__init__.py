"""Ready adapters. Each is a file that stands alone, as a user's own does."""
