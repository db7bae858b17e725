"""Bearer tokens. Only their hashes are stored."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import RowMapping, insert, select, update

from shiftproof.core.errors import InputError, operator_command
from shiftproof.core.text.names import quoted
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import now, tokens
from shiftproof.store.redaction import TOKEN_PREFIX

_NAME = re.compile(r"\w[\w.@ -]{0,63}")
_NAMING_LOCK = 0x544F_4B45
VALID = tokens.c.revoked_at.is_(None)


class Holder(NamedTuple):
    name: str
    may_write: bool


def create(database: Database, name: str, *, may_write: bool) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{quoted(name)} cannot name a token. Use up to 64 letters, digits, spaces and . @ _ -."
        )
    token = TOKEN_PREFIX + secrets.token_urlsafe(32)
    with database.write_in_turn(_NAMING_LOCK) as connection:
        if connection.scalar(select(tokens.c.name).where(tokens.c.name == name, VALID)):
            raise InputError(f"There is a token {quoted(name)}. Revoke it, or use another name.")
        connection.execute(
            insert(tokens).values(hash=hashed(token), name=name, may_write=may_write)
        )
    return token


def revoke(database: Database, name: str) -> None:
    """Revoke a token. Its row stays, so that revoking the last does not open the service."""
    revoking = update(tokens).where(tokens.c.name == name, VALID).values(revoked_at=now())
    with database.write() as connection:
        if not (_NAME.fullmatch(name) and connection.execute(revoking).rowcount):
            raise InputError(
                f"There is no valid token {quoted(name)}. "
                f"`{operator_command('token list')}` names them."
            )


def listed(database: Database) -> Sequence[RowMapping]:
    with database.read() as connection:
        return connection.execute(select(tokens).order_by(tokens.c.created_at)).mappings().all()


def ever_made(database: Database) -> bool:
    with database.read() as connection:
        return connection.scalar(select(tokens.c.name).limit(1)) is not None


def holder(database: Database, token: str) -> Holder | None:
    query = select(tokens.c.name, tokens.c.may_write).where(tokens.c.hash == hashed(token), VALID)
    with database.read() as connection:
        row = connection.execute(query).first()
    return Holder(*row) if row else None


def hashed(secret: str) -> str:
    # Each has 256 random bits, so a salt or a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
