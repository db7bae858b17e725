"""The embedded service, for when SHIFTPROOF_URL is not set."""
