"""Celery workers that claim runs by lease, and run each in a child process."""
