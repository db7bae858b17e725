# Zou and Liu, "On the Adversarial Robustness of Out-of-distribution Generalization Models", in
# full. It needs GPUs for weeks: try `shiftproof run --dry-run` first.
# Backbones, ε (0.1 on digits, else 4/255), schedules and searches are the published defaults.
name: Zou and Liu
dataset: [rotated_mnist, colored_mnist, vlcs, pacs, office_home]
protocol: published
held_out: all
algorithm: [erm, mldg, cdann, vrex, rsc, mat, ldat, at, rdann]
exclude:
  - {dataset: rotated_mnist, algorithm: [mat, ldat]}
search:
  draws: 20
