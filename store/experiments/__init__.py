"""Submit, follow and cancel experiments."""
