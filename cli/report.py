"""`report`."""


def report() -> None:
    """Write a report."""
