# zou_liu.yaml for a laptop: the two digit datasets, one held-out domain of each, a small network,
# a short schedule and two draws. It needs `shiftproof data fetch rotated_mnist`.
name: Zou and Liu, scaled down
dataset: [rotated_mnist, colored_mnist]
held_out: [30, +80%]
algorithm: [erm, mldg, cdann, vrex, rsc, mat, ldat, at, rdann]
exclude:
  - {dataset: rotated_mnist, algorithm: [mat, ldat]}
backbone: small_cnn
train:
  steps: 400
  batch_size: 16
  checkpoint_every: 400
search:
  draws: 2
evaluate:
  attacks: [fgsm, pgd]
  max_examples: 500
