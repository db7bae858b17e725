# The published attack on a small network. docs/measurements/reproduction.md has the figures.
dataset: rotated_mnist
protocol: published
held_out: [0, 30, 75]
algorithm: at
backbone: small_cnn
train: {steps: 2001, batch_size: 16, checkpoint_every: 250}
search: {max_examples: 200}
evaluate: {attacks: [fgsm, pgd], max_examples: 1000, max_source_examples: 40}
