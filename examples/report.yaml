# Fills every section of `shiftproof report`, on a CPU. The schedule is far below the published one.
name: Robustness across rotations
dataset: rotated_mnist
held_out: [0, 15, 30, 75]
algorithm: [erm, at]
backbone: small_cnn
epsilon: 0.1
sigma: [0.25, 0.5]
exclude:
  - {kind: certified, algorithm: at} # the twins learn from noise; attacking it too costs far more
train:
  steps: 400
  batch_size: 12
  checkpoint_every: 80
  hparams: {attack_steps: 3, attack_step_size: 0.5}
search:
  metric: clean # attacking every checkpoint would take longer than the training
evaluate:
  attacks: [fgsm, pgd] # add autoattack before you publish a figure
  epsilons: [0.05, 0.15, 0.2]
  max_examples: 150
certify:
  method: fixed
  samples: 300
  max_examples: 60
distances: # on the features of the experiment's own models, so nothing is downloaded
  metrics: [fid, rfid, discrepancy]
  max_examples: 600
