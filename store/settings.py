"""Settings, from SHIFTPROOF_* variables. With none set, all state lives under the home."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ByteSize, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict
from sqlalchemy import URL

from shiftproof.core.errors import ShiftproofError

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


def _sqlite_url(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def _under_home(form: Any, name: str) -> Any:
    return Field(default_factory=lambda settings: form(settings["home"] / name), repr=False)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SHIFTPROOF_", env_ignore_empty=True, frozen=True)

    home: Folder = Path("~/.shiftproof")
    data: Folder = _under_home(Path, "data")
    database_url: str = _under_home(_sqlite_url, "shiftproof.db")
    # A file of its own, so that polling it never blocks the database.
    broker_url: str = _under_home(lambda path: f"sqla+{_sqlite_url(path)}", "broker.db")
    artifacts_url: str = _under_home(str, "artifacts")
    url: str | None = Field(None, repr=False)
    token: str | None = Field(None, repr=False)
    allowed_hosts: str = ""
    log_format: Literal["text", "json"] = "text"
    lease_seconds: float = Field(60, ge=1, le=86_400)
    checkpoint_seconds: float = Field(60, ge=0, le=86_400)
    stall_seconds: float = Field(1800, ge=1, le=30 * 86_400)
    device: Literal["auto", "cuda", "cpu"] = "auto"
    runs_per_device: int = Field(1, ge=1, le=64)
    # In bytes, or as 500MB or 20GiB.
    max_upload: ByteSize = Field(ByteSize(10 * 10**9), ge=1)

    @property
    def cache(self) -> Path:
        return self.home / "cache"


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (
            f"SHIFTPROOF_{str(problem['loc'][0]).upper()}: {problem['msg']}."
            for problem in error.errors()
            if problem["type"] != "default_factory_not_called"
        )
        raise ShiftproofError(" ".join(problems)) from None
