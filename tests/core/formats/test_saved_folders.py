"""Folders from transformers and timm, beside their own libraries."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from timm.models._hub import save_for_hf

from shiftproof.core.formats.classes import match_classes
from shiftproof.core.formats.framing import frame
from shiftproof.core.formats.imagenet import with_synsets
from shiftproof.spec.model_card import MODEL_CARD
from shiftproof.store.models import queries
from support.needs import one_database

pytestmark = [one_database, pytest.mark.slow]

LABELS = {"id2label": {0: "cat", 1: "dog", 2: "horse"}}
PICTURES = [
    Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
    for size in ((50, 75), (61, 40), (47, 48), (90, 131))
]


@pytest.fixture
def logits_here(downloaded, database):
    def logits(model):
        network = downloaded(model)
        card = MODEL_CARD.validate_python(queries.get(database, model["id"])["recipe"])
        return network(torch.stack([frame(each, card) for each in PICTURES]))

    return logits


def transformers_logits(folder):
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(PICTURES, return_tensors="pt")
    return transformers.AutoModelForImageClassification.from_pretrained(folder)(**pixels).logits


def timm_logits(folder):
    network = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return network(torch.stack(list(map(transform, PICTURES))))


def saved_vit(folder, processor=None, **saving):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
    depth = {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3}
    network = transformers.ViTForImageClassification(
        transformers.ViTConfig(**sizes, **depth, **LABELS)
    )
    network.save_pretrained(folder, **saving)
    (processor or transformers.ViTImageProcessor(size=32)).save_pretrained(folder)
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "processor",
    [
        None,
        transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875),
        transformers.EfficientNetImageProcessor(size={"height": 32, "width": 32}),
        transformers.DeiTImageProcessor(size=37, crop_size=32),
        transformers.BitImageProcessor(
            size={"shortest_edge": 35}, crop_size=32, do_normalize=False
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_transformers_folder_needs_no_description(add_model, logits_here, tmp_path, processor):
    folder = saved_vit(tmp_path / "vit", processor, max_shard_size="8KB" if processor else "1GB")
    (folder / "optimizer.pt").write_text("It stays behind.")
    model = add_model(folder)
    torch.testing.assert_close(
        logits_here(model), transformers_logits(folder), rtol=1e-3, atol=1e-3
    )
    assert (model["backbone"], model["classes"]) == ("transformers:vit", ["cat", "dog", "horse"])
    assert add_model(folder)["id"] == model["id"]


def test_no_layer_is_replaced_by_code_from_the_hub(add_model, downloaded, tmp_path):
    layers = downloaded(add_model(saved_vit(tmp_path / "vit"))).modules()
    models = [each for each in layers if isinstance(each, transformers.PreTrainedModel)]
    assert {each.use_kernels for each in models} == {False}


def test_a_timm_folder_needs_no_description(add_model, logits_here, tmp_path):
    network = timm.create_model("test_vit", num_classes=3, img_size=32, global_pool="avg")
    network.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 0.9}
    names = {"label_names": ["cat", "dog", "horse"]}
    save_for_hf(network, tmp_path / "t", names, {"img_size": 32, "global_pool": "avg"}, True)
    torch.testing.assert_close(logits_here(add_model(tmp_path / "t")), timm_logits(tmp_path / "t"))
    edit(tmp_path / "t/config.json", model_args={"checkpoint_path": "elsewhere.pt"})
    assert "'checkpoint_path', which is not passed on" in add_model(tmp_path / "t")["error"]


@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        pytest.param("microsoft/resnet-50", marks=pytest.mark.long),
        pytest.param("google/vit-base-patch16-224", marks=pytest.mark.long),
    ],
)
def test_the_hubs_models_answer_as_their_own_do_and_know_the_synsets(
    add_model, logits_here, database, pretrained, name
):
    folder = snapshot_download(name, allow_patterns=["*config.json", "model.safetensors"])
    model, own = add_model(folder), timm_logits if "timm" in name else transformers_logits
    torch.testing.assert_close(logits_here(model), own(folder), rtol=1e-4, atol=1e-4)
    card = MODEL_CARD.validate_python(queries.get(database, model["id"])["recipe"])
    folders = ["n01440764", "n02012849", "n03126707", "golden_retriever", "N15075141"]
    assert match_classes(card.classes, folders, card.synsets).outputs == [0, 134, 517, 207, 999]
    assert match_classes(card.classes, ["crane", "crane2"], card.synsets).outputs == [134, 517]
    shifted = with_synsets(replace(card, classes=("background", *card.classes), synsets=()))
    assert match_classes(shifted.classes, folders[:1], shifted.synsets).outputs == [1]


def test_a_folder_runs_no_code_and_is_whole(add_model, downloaded, tmp_path):
    folder = saved_vit(tmp_path / "vit")
    edit(folder / "config.json", _attn_implementation_internal="a/b", attn_implementation="a/b")
    assert downloaded(add_model(folder)).body.model.config._attn_implementation == "sdpa"
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    del tensors["classifier.weight"]
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    assert "lack the tensor 'classifier.weight'" in add_model(folder)["error"]
    transformers.MobileViTImageProcessor(size=32, crop_size=32).save_pretrained(folder)
    assert "does more than resize, crop and normalise" in add_model(folder)["error"]
    edit(folder / "preprocessor_config.json", image_processor_type="OneFormerImageProcessor")
    assert "does more than resize, crop and normalise" in add_model(folder)["error"]
    transformers.ViTImageProcessor(do_resize=False).save_pretrained(folder)
    assert "model's image_size. " in add_model(folder)["error"]
    (folder / "preprocessor_config.json").unlink()
    assert "model's image_size, normalisation. " in add_model(folder)["error"]
    edit(folder / "config.json", model_type="bert")
    assert "model_type 'bert'" in add_model(folder)["error"]
    edit(folder / "config.json", auto_map={"AutoModel": "mine.Net"})
    assert "code of its own" in add_model(folder)["error"]
