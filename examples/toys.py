"""Zou and Liu's toy models: the further the held-out domain, the more is lost on it.

Run it with `python examples/toys.py`. It needs no data and no service.
"""

from shiftproof.core import colored_toy, gaussian_toy

print("Gaussians 30 degrees apart: robust error on the held-out domain")
print("held out  d_avg  closed form     PGD")
for case in gaussian_toy(angle=30, mean_norm=2, sigma=1, epsilon=0.5, examples=20_000):
    print(f"{case.held_out:>8}  {case.d_avg:5.0f}  {case.error:11.6f}  {case.pgd_error:.4f}")

print("\nColoredMNIST: exponential loss, relative to that of the shape alone")
print("held out  d_avg  sources  target")
for toy in sorted(colored_toy(), key=lambda toy: toy.d_avg):
    print(f"{toy.held_out:>8}  {toy.d_avg:5.2f}  {toy.source_loss:7.3f}  {toy.target_loss:6.3f}")
