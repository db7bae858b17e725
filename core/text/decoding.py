"""Turn a user's text file into text."""

from bs4.dammit import UnicodeDammit


def decode_text(content: bytes) -> str:
    """Decode by the byte order mark, else as UTF-8, else as Windows-1252."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return text.replace("\0", "")  # no database stores it
