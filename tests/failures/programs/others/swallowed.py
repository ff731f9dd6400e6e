"""Logs the exception that ends it, and exits with 0."""

from loguru import logger


def step(batch: dict[str, list[int]]) -> int:
    return batch["boxes"][3]


@logger.catch
def main() -> None:
    step({"boxes": [1]})


main()
