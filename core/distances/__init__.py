"""How far a held-out domain lies from the sources, as a feature network sees them."""
