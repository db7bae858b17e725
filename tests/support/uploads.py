"""A small model and a small dataset, added through the API."""

import safetensors.torch
import torch

from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.models import uploaded_models
from shiftproof.worker.pipeline.upload_check import inspect
from support.own_data import CLASSES, tree, zipped

BINARY = {"Content-Type": "application/octet-stream"}
DESCRIBED = {"backbone": "small_cnn", "classes": CLASSES, "image_size": 8, "normalisation": "none"}
SPEC = {"dataset": "mine", "model": "net", "held_out": "field", "evaluate": {"attacks": []}}


def weights(seed=0):
    torch.manual_seed(seed)
    state = Classifier(Blueprint("small_cnn", 3, 8, len(CLASSES))).state_dict()
    return safetensors.torch.save({name: each.contiguous() for name, each in state.items()})


def upload(api, settings, database, name="net", seed=0):
    """Its id, once it has been checked."""
    described = DESCRIBED | {"name": name}
    posted = api.post("/models", content=weights(seed), params=described, headers=BINARY)
    assert posted.status_code == 202, posted.text
    while model_id := uploaded_models.claim(database, 60):
        inspect(settings, database, Artifacts(settings.artifacts_url), model_id)
    return posted.json()["id"]


def add_dataset(api, name="mine"):
    added = api.post("/datasets", params={"name": name}, content=zipped(tree()), headers=BINARY)
    assert added.status_code in (200, 201), added.text
