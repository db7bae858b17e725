# The whole of PACS, on a schedule for a CPU. docs/measurements/reproduction.md has the figures.
dataset: pacs
protocol: published
held_out: photo
algorithm: at
backbone: resnet18
train:
  weights: a1_in1k
  image_size: 64
  steps: 1001
  batch_size: 8
  checkpoint_every: 250
  precision: bfloat16
  hparams: {lr: 3e-4, attack_steps: 1, attack_step_size: 1.25, epsilon_warmup: 750}
search: {max_examples: 60}
evaluate: {attacks: [fgsm, pgd], max_examples: 300, max_source_examples: 30}
