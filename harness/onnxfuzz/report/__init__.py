"""What people and other programs read of a campaign."""
