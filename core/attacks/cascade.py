"""Run attacks one after another, each on the survivors, and judge what they return."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from shiftproof.core import sanity_checks
from shiftproof.core.attacks import gallery, random_search
from shiftproof.core.attacks.base import BLACK_BOX, FULL_BUDGET, Stage
from shiftproof.core.attacks.state import AttackState
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.attacks import with_included
from shiftproof.core.catalogue.configs import AttackSettings
from shiftproof.core.checkpointing import NO_CHECKPOINTS, Checkpointer
from shiftproof.core.chunks import Chunker, Images
from shiftproof.core.hashing import derive_seed
from shiftproof.core.model_wrapper import ModelWrapper, frozen_model, seeded
from shiftproof.core.progress import Progress, divide, no_progress

# A pooled stage holds this many chunks of images at once, to refill its batch from.
_CHUNKS_PER_POOL = 8


@dataclass(frozen=True)
class AttackOutcome:
    # For "clean" and each attack asked for: whether each example is right and survives.
    robust: dict[str, Tensor]
    warnings: list[str]
    # For each attack asked for: its stages and the size of its chunks.
    details: dict[str, dict[str, object]]
    # If asked for: a few fooled examples, and the attack that fooled each.
    gallery: dict[str, Tensor]
    fooled_by: list[str]
    # With a gallery: the model's answer on each fooled example, and -1 on the others.
    answers: Tensor
    clean: sanity_checks.CleanPass


def attack_examples(
    model: nn.Module,
    images: Images,
    labels: Tensor,
    settings: AttackSettings,
    seed: int,
    progress: Progress = no_progress,
    adversarial: Tensor | None = None,
    earlier: Mapping[str, Tensor] | None = None,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
    with_gallery: bool = False,
    black_box: bool = False,
) -> AttackOutcome:
    """Run the attacks in turn, writing each fooling image into `adversarial` if given.

    `earlier` is `robust` at a smaller radius. What fell there lies in this ball too.
    `black_box` adds a black-box search to the first attack, which all the others include.
    """
    with frozen_model(model, derive_seed("attack", seed)) as subject:
        subject.fit_chunks(images)
        subject.on_pass = lambda _: progress(0.0)
        look = sanity_checks.clean_pass(subject, images, labels)
        sanity_checks.check_collapse(subject, look.predictions, labels)
        wanted = look.right
        if earlier is not None:
            wanted = wanted & reduce(torch.logical_or, map(earlier.__getitem__, settings.attacks))
        if settings.attacks:
            sanity_checks.check_gradients(subject, images, labels, wanted.nonzero()[:, 0])

        threat = Threat(settings.epsilon, settings.norm)
        state = AttackState(subject, len(labels), checkpointer)
        cascade = _Cascade(subject, images, labels, threat, seed, adversarial, state, with_gallery)
        plan = _plan(settings, look.classes)
        if black_box and plan:
            name, follows, stages = plan[0]
            plan[0] = name, follows, [*stages, random_search.stage()]
        stretches = iter(
            divide(progress, [stage.cost for _, _, stages in plan for stage in stages])
        )
        robust, details = {"clean": look.right}, {}
        for name, follows, stages in plan:
            robust[name] = robust[follows] & (earlier or {}).get(name, wanted)
            subject.tally.clear()
            for number, stage in enumerate(stages):
                cascade.run(name, number, stage, robust[name], next(stretches))
            sanity_checks.check_black_box(subject, name, subject.tally[BLACK_BOX], len(labels))
            details[name] = {
                "suite": [stage.name for stage in stages],
                "variant": any(stage.substitute for stage in stages),
                "chunk_size": subject.chunker.size,
            }
            if name == "fast":
                details[name][FULL_BUDGET] = subject.tally[FULL_BUDGET]
        # Last, so that its pass through the model cannot bear on any figure.
        subject.on_pass = lambda _: None
        shown = gallery.arrays(state.exhibits, subject, images, labels, look.predictions)
    return AttackOutcome(
        {name: robust[name] for name in ("clean", *settings.attacks)},
        subject.warnings,
        {name: details[name] for name in settings.attacks},
        shown,
        [attack for attack, _ in state.exhibits.values()],
        state.answers,
        look,
    )


def _plan(settings: AttackSettings, classes: int) -> list[tuple[str, str, list[Stage]]]:
    return [
        (entry.name, entry.follows, resolve_name(entry.implementation)(classes))
        for entry in with_included(settings.attacks)
    ]


@dataclass(frozen=True)
class _Cascade:
    subject: ModelWrapper
    images: Images
    labels: Tensor
    threat: Threat
    seed: int
    adversarial: Tensor | None
    state: AttackState
    with_gallery: bool

    def run(
        self, attack: str, number: int, stage: Stage, standing: Tensor, progress: Progress
    ) -> None:
        """Clear `standing` for each example that the stage breaks."""
        survivors = standing.nonzero()[:, 0] if self.threat.epsilon > 0 else torch.arange(0)
        name, chunker = f"{attack} {number}", self.subject.chunker
        if stage.pooled:
            chunker = Chunker(_CHUNKS_PER_POOL * chunker.size)
        done, tally_before = self.state[name], self.subject.tally.copy()
        standing &= ~done.fooled
        self.subject.tally.update(done.tally)
        waiting = survivors[~done.attacked[survivors]]
        finished, passes = len(survivors) - len(waiting), 0

        def count(batch: int) -> None:
            nonlocal passes
            passes += batch
            progress((finished + min(passes / stage.passes, chunker.size)) / len(survivors))

        self.subject.on_pass = count
        for chunk, fooled in chunker.map(lambda at: (at, self._attack(attack, stage, at)), waiting):
            standing[chunk[fooled]] = False
            finished, passes = finished + len(chunk), 0
            self.state.record(name, chunk, fooled, self.subject.tally - tally_before)
        if stage.black_box:
            self.subject.tally[BLACK_BOX] += int((~standing[survivors]).sum())
        progress(1.0)

    def _attack(self, attack: str, stage: Stage, chunk: Tensor) -> Tensor:
        device = self.subject.device
        originals, labels = self.images[chunk].to(device), self.labels[chunk].to(device)
        with seeded(derive_seed("attack", self.seed, stage.name, int(chunk[0])), device):
            proposed = stage.run(self.subject, originals.clone(), labels, self.threat).detach()
        # No attack is taken at its word, on the budget or on its success.
        proposed = torch.where(proposed.isfinite(), proposed, originals)
        candidates = self.threat.project(proposed, originals)
        fooled = ~self.subject.right(candidates, labels)
        if self.adversarial is not None:
            self.adversarial[chunk[fooled.cpu()]] = candidates[fooled].to(self.adversarial)
        if self.with_gallery and fooled.any():
            answers = gallery.wrong_answers(self.subject, candidates[fooled], labels[fooled])
            self.state.note_answers(chunk[fooled.cpu()], answers)
            self.state.exhibits = gallery.with_fooled(
                self.state.exhibits, attack, chunk[fooled.cpu()], candidates[fooled]
            )
        return fooled.cpu()
