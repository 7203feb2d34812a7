"""Cases from a user's own model: its operators as it calls them, pieces of it, and the whole."""
