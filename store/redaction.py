"""Keep secrets out of whatever is logged, stored or shown."""

import os
import re
from urllib.parse import unquote

from shiftproof.core.text.names import storable

TOKEN_PREFIX = "spf_"
_HIDDEN = "***"
_SECRET_VARIABLES = (
    *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN", "PGPASSWORD", "SHIFTPROOF_TOKEN"),
)
_URL_VARIABLES = ("ARTIFACTS_URL", "BROKER_URL", "DATABASE_URL", "URL")
# Hiding a shorter or a commoner word wherever it stands would only garble the text.
_MIN_LENGTH, _NOT_SECRET = 8, "shiftproof"
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)(\S+)(@)")
_QUERY_PASSWORD = re.compile(r"(password=)([^\s&]+)()")
_TOKEN = re.compile(rf"({TOKEN_PREFIX})([\w-]{{20,}})()")


def redact(text: str) -> str:
    """Return the text without this process's secrets, or anything that has the form of one."""
    for secret in sorted(_secrets(), key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    for pattern in (_URL_PASSWORD, _QUERY_PASSWORD, _TOKEN):
        text = pattern.sub(rf"\1{_HIDDEN}\3", text)
    return storable(text)


def _secrets() -> set[str]:
    found = {os.environ.get(name, "") for name in _SECRET_VARIABLES}
    for name in _URL_VARIABLES:
        if written := _URL_PASSWORD.search(os.environ.get(f"SHIFTPROOF_{name}", "")):
            found |= {written[2], unquote(written[2])}
    return {each for each in found if len(each) >= _MIN_LENGTH and each != _NOT_SECRET}
