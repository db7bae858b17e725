# Alhamoud et al., "Generalizability of Adversarial Robustness Under Distribution Shifts". It
# needs GPUs for weeks, and about 400 GB: try `shiftproof run --dry-run` first.
# The paper lists no σ, and gives its number of seeds as both 3 and 4. Its long version adds
# camelyon17.
name: Alhamoud et al.
dataset: [pacs, office_home, vlcs, terra_incognita]
protocol: published
held_out: all
algorithm: [erm, pgd_aug, trades]
backbone: [resnet50, vit_base]
epsilon: 2/255
smoothing: [pixel, rotation, translation, scaling]
sigma: [0.1, 0.12, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1]
seed: [0, 1, 2]
exclude:
  - {kind: attacked, backbone: vit_base}
  - {kind: certified, algorithm: [pgd_aug, trades]}
  - {smoothing: pixel, sigma: [0.1, 0.2, 0.3, 0.4, 0.7]}
  - {smoothing: rotation, sigma: [0.12, 0.2, 0.25, 0.4]}
  - {smoothing: translation, sigma: [0.12, 0.25, 0.7, 1]}
  - {smoothing: scaling, sigma: [0.12, 0.2, 0.25, 0.4, 1]}
certify:
  method: sequential # fixed also gives the average certified radius, for about 17 times the samples
