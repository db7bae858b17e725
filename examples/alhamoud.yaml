# Alhamoud et al., "Generalizability of Adversarial Robustness Under Distribution Shifts". It
# needs GPUs for weeks: try `shiftproof run --dry-run` first.
# The paper lists no σ, and gives its number of seeds as both 3 and 4. Its long version adds
# camelyon17. Its deformation certificates are left out: there is only pixel smoothing.
name: Alhamoud et al.
dataset: [pacs, office_home, vlcs, terra_incognita]
held_out: all
algorithm: [erm, pgd_aug, trades]
backbone: [resnet50, vit_base]
epsilon: 2/255
sigma: [0.12, 0.25, 0.5, 1]
seed: [0, 1, 2]
exclude:
  - {kind: attacked, backbone: vit_base}
  - {kind: certified, algorithm: [pgd_aug, trades]}
