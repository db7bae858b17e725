"""Convert a run's settings to and from the JSON that the database stores."""

from pydantic import TypeAdapter

from shiftproof.core.catalogue.configs import Recipe, RunSettings

RUN_SETTINGS = TypeAdapter(RunSettings)
RECIPE = TypeAdapter(Recipe)
