# zou_liu.yaml for a laptop: the bundled digits, which need no download, with one held-out domain,
# a small network, a short schedule and two draws.
name: Zou and Liu, scaled down
dataset: rotated_digits
protocol: published
held_out: 30
algorithm: [erm, mldg, cdann, vrex, rsc, mat, ldat, at, rdann]
train:
  steps: 200
  batch_size: 16
search:
  draws: 2
evaluate:
  attacks: [fgsm, pgd]
