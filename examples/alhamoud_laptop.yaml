# alhamoud.yaml for a laptop: one held-out domain of PACS, a small ResNet on small images, a short
# schedule and one σ. It needs `shiftproof data fetch pacs`.
name: Alhamoud et al., scaled down
dataset: pacs
protocol: published
held_out: photo
algorithm: [erm, pgd_aug, trades]
backbone: resnet18
epsilon: 2/255
sigma: 0.12
exclude:
  - {kind: certified, algorithm: [pgd_aug, trades]}
train:
  weights: a1_in1k
  image_size: 64
  steps: 100
  batch_size: 8
  checkpoint_every: 100
  hparams:
    lr: 5e-4
    attack_steps: 3
    attack_step_size: 0.5
evaluate:
  attacks: [fgsm, pgd]
  max_examples: 100
certify:
  samples: 300
  max_examples: 20
