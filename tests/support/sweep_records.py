"""Lines of results.jsonl with chosen accuracies, and their import."""

import json
import math

JSONL = {"Content-Type": "application/jsonl"}
RULES = {"training-domain": "source_validation", "leave-one": "leave_one_out", "test-": "oracle"}


def line(step=0, inside=(0.5, 0.5, 0.5), outside=(0.5, 0.5, 0.5), hparams=None, **changes):
    args = {"dataset": "Factory", "algorithm": "SagNet", "test_envs": [0], "steps": 11}
    args |= {"trial_seed": 0, "hparams_seed": 0, "seed": 0, "holdout_fraction": 0.2} | changes
    fields = {"args": args | {"hparams": hparams}, "hparams": {"lr": 0.1}, "step": step}
    for split, values in (("in", inside), ("out", outside)):
        fields |= {f"env{at}_{split}_acc": value for at, value in enumerate(values)}
    return json.dumps(fields | {"loss": math.nan}, sort_keys=True) + "\n"


def point(step, target, sources, oracle=0.5, **changes):
    return line(step, (target, 0.99, 0.99), (oracle, sources, sources), **changes)


def send(api, *lines, name="sweep", status=201):
    answer = api.post("/imports", params={"name": name}, content="".join(lines), headers=JSONL)
    assert answer.status_code == status, answer.text
    return answer.json()


def targets(api, selection="source_validation", **filters):
    filters |= {"role": "target", "selection": selection}
    return api.get("/results", params=filters).json()["items"]


def values(rows):
    return [row["value"] for row in rows]
