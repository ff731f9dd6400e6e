"""Fails under Hydra: in its own code, or in a class that Hydra makes."""

import hydra
from omegaconf import DictConfig


class Net:
    def __init__(self, width: int) -> None:
        raise ValueError(f"width must be even, not {width}")


@hydra.main(version_base=None)
def main(config: DictConfig) -> None:
    if config.way == "instantiate":
        hydra.utils.instantiate({"_target_": "__main__.Net", "width": 3})
    if config.way == "key":
        print(config.lr)
    print(1 / 0)


main()
