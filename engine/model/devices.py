"""The device that a model runs on."""

import torch

from engine.core.errors import InputError

CPU = torch.device("cpu")


def choose_device(wanted: str) -> torch.device:
    """The named device, or for "auto" the first accelerator that is present, else the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        present.append("mps")
    present.append("cpu")
    name = {"auto": present[0], "cuda": "cuda:0"}.get(wanted, wanted)
    if name not in present:
        raise InputError(f"There is no {wanted} device here, only {', '.join(present)}.", "device")
    return torch.device(name)
