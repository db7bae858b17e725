# Zou and Liu's network, on a schedule for a CPU. docs/measurements/reproduction.md has the figures.
dataset: rotated_mnist
protocol: published
held_out: [0, 30, 75]
algorithm: at
train:
  steps: 5001
  batch_size: 8
  checkpoint_every: 500
  precision: bfloat16
  hparams: {attack_steps: 1, attack_step_size: 1.25}
search: {max_examples: 80}
evaluate: {attacks: [fgsm, pgd], max_examples: 1000, max_source_examples: 40}
