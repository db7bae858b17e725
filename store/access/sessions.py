"""Browsers' sessions.

A browser sends a host's cookies to all its ports. So a session has two secrets, and needs both: a
cookie, and a key that only the service's own pages can read. Only their hashes are stored.
"""

import hmac
import secrets
from typing import NamedTuple

from sqlalchemy import Column, Double, Table, Text, delete, insert, select

from shiftproof.store.access.tokens import VALID, Holder, hashed
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import metadata, tokens

sessions = Table(
    "sessions",
    metadata,
    Column("cookie_hash", Text, primary_key=True),
    Column("key_hash", Text, nullable=False),
    Column("token_hash", Text, nullable=False),
    # On the database's clock.
    Column("expires", Double, nullable=False),
)

_SESSION_SECONDS = 30 * 86_400
_SIGNATURE_SECONDS = 60


class Secrets(NamedTuple):
    cookie: str
    key: str


class Session(NamedTuple):
    holder: Holder
    key_hash: str
    # The database's clock when the session was read.
    now: float

    def has_key(self, key: str) -> bool:
        return hmac.compare_digest(hashed(key), self.key_hash)

    def sign(self, address: str) -> str:
        """Return a stand-in for the key, for one address and one minute."""
        return self._signature(address, int(self.now) + _SIGNATURE_SECONDS)

    def has_signed(self, address: str, signature: str) -> bool:
        return hmac.compare_digest(signature, self._signature(address, _expiry(signature)))

    def is_past(self, signature: str) -> bool:
        return _expiry(signature) <= self.now

    def _signature(self, address: str, expires: int) -> str:
        message = f"{expires} {address}".encode(errors="replace")
        return f"{expires}.{hmac.digest(self.key_hash.encode(), message, 'sha256').hex()}"


def _expiry(signature: str) -> int:
    return int(signature.partition(".")[0])


def begin(database: Database, token: str) -> Secrets:
    made = Secrets(secrets.token_urlsafe(32), secrets.token_urlsafe(32))
    row = {"cookie_hash": hashed(made.cookie), "key_hash": hashed(made.key)}
    adding = insert(sessions).values(
        **row, token_hash=hashed(token), expires=database.clock + _SESSION_SECONDS
    )
    with database.write() as connection:
        connection.execute(delete(sessions).where(sessions.c.expires < database.clock))
        connection.execute(adding)
    return made


def find(database: Database, cookie: str) -> Session | None:
    """Return the cookie's session, or None once it has ended or its token is revoked."""
    query = select(tokens.c.name, tokens.c.may_write, sessions.c.key_hash, database.clock)
    query = query.join_from(sessions, tokens, tokens.c.hash == sessions.c.token_hash)
    query = query.where(
        sessions.c.cookie_hash == hashed(cookie), sessions.c.expires > database.clock
    )
    with database.read() as connection:
        row = connection.execute(query.where(VALID)).first()
    return Session(Holder(*row[:2]), *row[2:]) if row else None


def end(database: Database, cookie: str) -> None:
    with database.write() as connection:
        connection.execute(delete(sessions).where(sessions.c.cookie_hash == hashed(cookie)))
