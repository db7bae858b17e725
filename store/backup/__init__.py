"""Back up the database with its artifacts, and restore them."""
