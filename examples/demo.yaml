# What `make demo` runs: two attacked models and their two certified twins, sized for a laptop.
name: demo
dataset: rotated_digits
held_out: 30
algorithm: [erm, at]
epsilon: 0.1
sigma: 0.25
train:
  steps: 300
evaluate:
  attacks: [fgsm, pgd] # add autoattack before you publish a figure; it takes minutes more
certify:
  method: fixed # also gives the average certified radius
  samples: 1000
  radii: [0, 0.2, 0.4, 0.6]
  max_examples: 60
