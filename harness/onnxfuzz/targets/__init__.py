"""What is known of one runtime or provider, and is no part of the spec."""
