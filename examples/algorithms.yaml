# Every algorithm on RotatedMNIST, with a small network and a short schedule.
dataset: rotated_mnist
protocol: published
held_out: 30
algorithm: [erm, mldg, dann, cdann, vrex, rsc, mat, ldat, coral, group_dro, irm, mixup,
            at, fgsm_at, rdann, pgd_aug, trades]
backbone: small_cnn
train:
  steps: 800
  batch_size: 16
  checkpoint_every: 400
evaluate:
  attacks: pgd
  max_examples: 1000
