"""`model`: add, list, download and remove models."""

import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from shiftproof.cli.output.tables import new_table, print_table
from shiftproof.cli.output.terminal import printable, say
from shiftproof.client import Client, ServiceError
from shiftproof.client.connection import Document
from shiftproof.core.errors import InputError, require_numeric_stack
from shiftproof.core.formats.weights_files import suffix_of
from shiftproof.core.text.decoding import decode_text
from shiftproof.core.text.numbers import as_typed
from shiftproof.store.settings import Settings, load_settings

app = typer.Typer(no_args_is_help=True, help="Add your own models; list, download and remove any.")

Model = Annotated[str, typer.Argument(help="Its id, or an upload's name.")]
_MAX_CLASS_FILE = 10**6


def _option(help: str, metavar: str | None = None) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(help=help, metavar=metavar, show_default=False)
    return option


@app.command()
def add(
    file: Annotated[Path, typer.Argument(help="Safetensors, or a state dict from torch.save.")],
    backbone: Annotated[str | None, _option("Such as resnet18, or timm:NAME.")] = None,
    classes: Annotated[
        str | None, _option("In the order of the outputs, with commas.", "NAMES")
    ] = None,
    classes_from: Annotated[
        Path | None, _option("A file with a name on each line, or the folder given to ImageFolder.")
    ] = None,
    image_size: Annotated[int | None, _option("The side of the network's input.")] = None,
    normalisation: Annotated[str | None, _option("imagenet or none.")] = None,
    mean: Annotated[str | None, _option("With --std, in its place: 0.5,0.5,0.5.", "VALUES")] = None,
    std: Annotated[str | None, _option("See --mean.", "VALUES")] = None,
    resize: Annotated[
        int | None, _option("Resize(N) before CenterCrop. Without it, images are stretched.", "N")
    ] = None,
    interpolation: Annotated[str | None, _option("bilinear, bicubic, nearest or lanczos.")] = None,
    channels: Annotated[int | None, _option("3, or 1 for a network that takes grey.")] = None,
    greyscale: Annotated[
        bool, typer.Option("--greyscale", help="Remove the colour, and keep three channels.")
    ] = False,
    ignore: Annotated[
        list[str] | None, _option("Leave out the tensors whose names start so.", "PREFIX")
    ] = None,
    name: Annotated[str | None, _option("For specs and tables. By default, the file's.")] = None,
) -> None:
    """Upload a model's weights, have them checked, and print its id."""
    settings = load_settings()
    if classes and classes_from:
        raise InputError("Give --classes or --classes-from, and not both.")
    names = _class_names(classes_from) if classes_from else classes
    if settings.url is None:
        require_numeric_stack()
    with _naming(file), _connected() as client:
        suffix_of(file)  # before gigabytes are sent
        added = client.add_model(
            file,
            wait=False,
            name=name,
            backbone=backbone,
            classes=names,
            image_size=image_size,
            normalisation=normalisation,
            mean=mean,
            std=std,
            resize=resize,
            interpolation=interpolation,
            channels=channels,
            greyscale=greyscale or None,
            ignore=ignore,
        )
        if added["status"] == "checking":
            added = _checked(client, settings, added["id"])
    print(added["id"])
    say(f"Added {added['name']}: {_summary(added)}. Give its name or id as a spec's `model`.")


@app.command("list")
def list_models(
    as_json: Annotated[bool, typer.Option("--json", help="Print them as a JSON list.")] = False,
) -> None:
    """Show the models that were trained here or uploaded."""
    with _connected() as client:
        models = client.models()
    if as_json:
        print(json.dumps(models, indent=1))
    elif not models:
        say("There is no model. `shiftproof run` trains one, and `shiftproof model add` takes one.")
    else:
        table = new_table("id", "origin", "status", "model", "network")
        for each in models:
            cells = (each["id"], each["origin"], each["status"], _title(each), _summary(each))
            table.add_row(*map(printable, cells))
        print_table("Models", table)


@app.command()
def download(
    model: Model,
    file: Annotated[Path | None, typer.Argument(help="By default, model-ID.safetensors.")] = None,
) -> None:
    """Save a model as safetensors, for shiftproof.core.load_model."""
    with _connected() as client:
        model_id = client.model(model)["id"]
        target = file or Path()
        if target.is_dir():  # not the bare id, which `add` could not take for its name
            target /= f"model-{model_id}.safetensors"
        client.download_model(model_id, target)
    print(printable(str(target)))


@app.command()
def remove(model: Model) -> None:
    """Remove a model that no experiment uses, with its evaluations."""
    with _connected() as client:
        client.remove_model(model)
    say(f"Removed {model}.")


@contextmanager
def _connected() -> Iterator[Client]:
    from shiftproof.cli.local.embedded import connect

    with connect(load_settings()) as client:
        yield client


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, ServiceError) as error:
        if isinstance(error, ServiceError) and error.status not in (413, 422):
            raise
        raise InputError(f"{file}: {error}") from None


def _checked(client: Client, settings: Settings, model_id: str) -> Document:
    if settings.url is None:
        from shiftproof.store.db.database import Database
        from shiftproof.worker.supervisor.upload_checker import check_in_subprocess

        with closing(Database(settings.database_url)) as database:
            check_in_subprocess(settings, database, model_id, threading.Event())
    elif all(worker["status"] == "lost" for worker in client.workers()):
        say(f"Model {model_id} is stored. Waiting for a worker to check it: none is running.")
    try:
        return client.wait_for_model(model_id)
    except ServiceError as error:
        if error.status == 422:  # the user has the cause now
            with suppress(ServiceError):
                client.remove_model(model_id)
        raise


def _class_names(source: Path) -> list[str]:
    if source.is_dir():  # hidden folders too: ImageFolder gives each an output
        return sorted(each.name for each in source.iterdir() if each.is_dir())
    with source.open("rb") as file:
        content = file.read(_MAX_CLASS_FILE)
    lines = decode_text(content).splitlines()
    return [line.strip() for line in lines if line.strip()]


def _title(model: Document) -> str:
    if model["origin"] == "uploaded":
        return str(model["name"])
    return "{algorithm} on {dataset}, held out {held_out}, seed {seed}".format_map(model) + "".join(
        f", {sign} {as_typed(model[name])}"
        for name, sign in (("epsilon", "ε"), ("sigma", "σ"))
        if model[name] is not None
    )


def _summary(model: Document) -> str:
    side, resize = model["image_size"], model["resize"]
    framing = f"resized to {resize} and cropped to {side}" if resize else f"stretched to {side}"
    return f"{model['backbone']}, {len(model['classes']):,} classes, images {framing} pixels"
