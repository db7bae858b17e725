"""Turn a user's text file into text."""

from bs4.dammit import UnicodeDammit


def decode_text(content: bytes) -> str:
    """By its byte order mark, else as UTF-8, else as Windows saves Western text."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return text.replace("\0", "")  # no database stores it
