# Zou and Liu's network, on a schedule for a CPU. docs/reproduction.md has the figures.
dataset: rotated_mnist
held_out: [0, 30, 75]
algorithm: erm
train:
  steps: 1001
  batch_size: 8
  checkpoint_every: 250
search: {max_examples: 80}
evaluate: {attacks: [fgsm, pgd], max_examples: 1000, max_source_examples: 40}
