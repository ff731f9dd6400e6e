"""Fits y = 3x behind a progress bar, which is the one dependency that pyproject.toml names."""

import sys

from tqdm import trange

weight = 0.0
for _ in (bar := trange(20, file=sys.stdout)):
    weight -= 0.5 * (weight - 3)
    bar.set_postfix(loss=(weight - 3) ** 2)
print(f"weight {weight:.3f}")
