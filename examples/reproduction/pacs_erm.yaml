# The whole of PACS, on a schedule for a CPU. docs/measurements/reproduction.md has the figures.
dataset: pacs
protocol: published
algorithm: erm
backbone: resnet18
train:
  weights: a1_in1k
  steps: 301
  batch_size: 8
  checkpoint_every: 100
  precision: bfloat16
  hparams: {lr: 3e-4}
search: {max_examples: 150}
evaluate: {attacks: [fgsm, pgd], max_examples: 300, max_source_examples: 20}
