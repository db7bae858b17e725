# ERM leans on the colour, and so fails where the colour's meaning is reversed.
dataset: colored_mnist
held_out: all
backbone: small_cnn
train:
  steps: 1000
evaluate:
  attacks: []
