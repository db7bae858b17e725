# On a schedule for a CPU. docs/measurements/reproduction.md has the figures.
dataset: colored_mnist
protocol: published
algorithm: [erm, at, rdann]
backbone: small_cnn
train:
  steps: 4001
  batch_size: 32
  checkpoint_every: 500
  hparams: {attack_steps: 2, attack_step_size: 0.75, epsilon_warmup: 3000}
search: {max_examples: 300}
evaluate: {attacks: [fgsm, pgd], max_examples: 2000, max_source_examples: 100}
