"""Names, numbers and text as people type and save them."""
