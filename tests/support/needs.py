"""What a test needs from the machine. Lacking it is a skip, and under CI a failure."""

import os

import pytest


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip this test, which needs {what}", pytrace=False)
    pytest.skip(f"needs {what}")


# For a test whose outcome does not depend on the database.
one_database = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
