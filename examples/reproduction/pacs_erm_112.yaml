# pacs_erm.yaml at half the side and in float32. docs/reproduction.md has the figures.
dataset: pacs
held_out: sketch
algorithm: erm
backbone: resnet18
train:
  weights: a1_in1k
  image_size: 112
  steps: 301
  batch_size: 8
  checkpoint_every: 100
  hparams: {lr: 3e-4}
search: {max_examples: 150}
evaluate: {attacks: [fgsm, pgd], max_examples: 300, max_source_examples: 20}
