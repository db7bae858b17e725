"""`results` and `table`."""


def results() -> None:
    """Print result rows."""


def table() -> None:
    """Print a table."""
