# Does the distance between domains predict the drop in robustness? Needs no download.
name: Distances on rotated digits
dataset: rotated_digits
held_out: all
algorithm: at
epsilon: 0.1
train: {steps: 300}
evaluate: {attacks: [pgd]}
distances:
  metrics: [fid, rfid, discrepancy]
