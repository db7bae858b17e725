# A pretrained ResNet-18 on PACS, on a schedule that a CPU can finish.
dataset: pacs
held_out: photo
algorithm: erm
backbone: resnet18
epsilon: 4/255
train:
  weights: a1_in1k
  steps: 100
  batch_size: 8
  checkpoint_every: 25
  hparams:
    lr: 3e-4
evaluate:
  max_examples: 200
