"""Ways to train the same network in less time. No reported figure is computed with them."""
