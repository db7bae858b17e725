# Certified accuracy on the sources and on the target. docs/measurements/reproduction.md has the figures.
dataset: rotated_mnist
protocol: published
held_out: 75
backbone: small_cnn
sigma: [0.25, 0.5]
train: {steps: 1501, batch_size: 16, checkpoint_every: 500}
search: {max_examples: 500}
evaluate: {attacks: []}
certify: {samples: 2000, max_examples: 100}
