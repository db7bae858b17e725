"""Attacks propose adversarial images. The cascade holds them to the threat and judges them."""
