"""Trained and uploaded models, and the cache of finished work."""
