"""Save the state of a long computation, so that another process can resume it."""

import json
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

# Tensors, numbers, text and None, in any nesting of dicts, lists and tuples.
State = dict[str, Any]


class Checkpointer:
    """A checkpointer that saves nothing. A worker's saves to the artifact store."""

    def recall(self) -> State | None:
        """Return where an earlier attempt left off."""
        return None

    def reached(self, state: Callable[[], State], *, milestone: bool = False) -> None:
        """Offer a state to resume from. A milestone is always saved.

        `state` may be called now, or inside any later report of progress until the next offer.
        """


NO_CHECKPOINTS = Checkpointer()


def pack(state: State) -> bytes:
    """Serialise a state as safetensors, with its nesting as JSON, so nothing is pickled."""
    return safetensors.torch.save(snapshot(state))


def snapshot(state: State) -> dict[str, Tensor]:
    """Return the tensors of a state's file. They are copies on the CPU, so the work can go on."""
    tensors: dict[str, Tensor] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, Tensor):
            name = str(len(tensors))
            # A copy, since the format refuses tensors that share memory.
            tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": name}
        if isinstance(value, dict):
            return {"dict": [[outline(key), outline(each)] for key, each in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": list(map(outline, value))}
        if isinstance(value, str | int | float | None):
            return value
        raise TypeError(
            f"a {type(value).__name__} cannot be checkpointed. Keep state in tensors, numbers, "
            "or objects that have state_dict and load_state_dict."
        )

    text = bytearray(json.dumps(outline(state)).encode())
    return tensors | {"outline": torch.frombuffer(text, dtype=torch.uint8)}


def unpack(content: bytes) -> State:
    tensors = safetensors.torch.load(content)

    def rebuilt(node: dict[str, Any]) -> Any:
        ((kind, parts),) = node.items()
        if kind == "tensor":
            return tensors[parts]
        return {"dict": dict, "list": list, "tuple": tuple}[kind](parts)

    state: State = json.loads(tensors["outline"].numpy().tobytes(), object_hook=rebuilt)
    return state
