"""Reading a runtime's binary."""
