# Zou and Liu's network, on a schedule for a CPU. docs/reproduction.md has the figures.
dataset: colored_mnist
algorithm: [erm, at, rdann]
train:
  steps: 201
  batch_size: 16
  checkpoint_every: 200
  precision: bfloat16
  hparams: {attack_steps: 1, attack_step_size: 1.25}
search: {max_examples: 60}
evaluate: {attacks: [fgsm, pgd], max_examples: 500, max_source_examples: 20}
