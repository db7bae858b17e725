"""Numbers, times and specs as the pages print them."""

import json
import re
from base64 import b64encode
from collections.abc import Callable
from datetime import datetime

from markupsafe import Markup, escape

from shiftproof.api.routes.models import Model
from shiftproof.api.views import Cell
from shiftproof.core.formats.model_card import size_text
from shiftproof.core.text.numbers import as_typed, counted, duration
from shiftproof.spec.kinds.registry import config_of, kind_of
from shiftproof.spec.titles import few, methods, title
from shiftproof.store.db.tables import now


def ago(moment: datetime) -> Markup:
    seconds = (now() - moment).total_seconds()
    words = "just now" if seconds < 10 else f"{duration(seconds, 1)} ago"
    element = Markup('<time datetime="{}" title="{}">{}</time>')
    return element.format(moment.isoformat(), f"{moment:%Y-%m-%d %H:%M:%S} UTC", words)


def prose(text: str) -> Markup:
    """Escape a message, and show what it has between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def model_title(model: Model) -> str:
    place = f"{model.dataset}, held out {model.held_out}, seed {model.seed}"
    radius = f" at ε {as_typed(model.epsilon)}" if model.epsilon else ""
    noise = f" with σ {model.sigma:g}" if model.sigma else ""
    return model.name or f"{model.algorithm}{radius}{noise} on {place}"


def data_url(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(image).decode()}"


def measures(run: Cell) -> str:
    config = config_of(vars(run))
    return kind_of(config).label(config)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


FILTERS: dict[str, Callable[..., object]] = {
    **{each.__name__: each for each in (ago, as_json, counted, duration, few, measures, prose)},
    **{each.__name__: each for each in (data_url, methods, model_title)},
    "epsilon": as_typed,
    "grouped": "{:,}".format,
    "size": lambda size: size and size_text(size),
    "rounded": lambda values: ", ".join(f"{each:.4g}" for each in values or ()),
    "spec_title": title,
}
