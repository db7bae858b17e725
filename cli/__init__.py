"""The `shiftproof` command."""
