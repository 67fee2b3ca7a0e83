"""Keeping the caller's process as it was while model libraries are imported and used."""

import contextlib
import logging
import os
import random
import warnings
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def process_unchanged() -> Iterator[None]:
    """Undo what the block does to logging, warnings, the environment and random state.

    Importing TransformerLens silences Transformers' logger and adds warning filters, importing
    Torch's compiler sets variables, and building a module draws random numbers. Inside the block
    the libraries are quiet, since what they would warn of is checked and refused by name.
    """
    environment = dict(os.environ)
    random_state = random.getstate()
    root_handlers = list(logging.root.handlers)
    with (
        warnings.catch_warnings(action="ignore"),
        torch.random.fork_rng(devices=[]),
        plain_torch(),  # Weights made in inference mode could give no gradients.
    ):
        from transformers.utils.logging import get_logger

        logger = get_logger("transformers")
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(level)
            logging.root.handlers[:] = root_handlers
            random.setstate(random_state)
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment)


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Leave the caller's inference mode and autocast for a block, as inside a training loop.

    Fitting needs gradients, and autocast would round states that are cached as the model's own.
    """
    with contextlib.ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            modes.enter_context(torch.autocast(device, enabled=False))
        yield
