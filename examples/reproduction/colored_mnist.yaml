# On a schedule for a CPU. docs/reproduction.md has the figures.
dataset: colored_mnist
algorithm: [erm, at, rdann]
backbone: small_cnn
train:
  steps: 1001
  batch_size: 32
  checkpoint_every: 200
  hparams: {attack_steps: 1, attack_step_size: 1.25, epsilon_warmup: 800}
search: {max_examples: 300}
evaluate: {attacks: [fgsm, pgd], max_examples: 2000, max_source_examples: 100}
