"""The HTTP routes. Never imports torch."""
