"""Convert a run's settings to and from the JSON that the database stores."""

from pydantic import TypeAdapter

from shiftproof.core.catalogue.configs import RunSettings, TrainingConfig

RUN_SETTINGS = TypeAdapter(RunSettings)
TRAINING_CONFIG = TypeAdapter(TrainingConfig)
