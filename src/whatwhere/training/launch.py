"""What surrounds a run: joining the other processes, and noticing a request to stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

import torch
from torch import distributed

from whatwhere._utils.devices import choose_device


@contextlib.contextmanager
def joined(device: str | None) -> Iterator[torch.device]:
    """Under torchrun, join the process group. Yields this process's device."""
    chosen = choose_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or distributed.is_initialized():
        yield chosen
        return
    if chosen.type == "cuda":
        chosen = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(chosen)
    distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        yield chosen
    finally:
        distributed.destroy_process_group()


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that Ctrl-C and SIGTERM are added to, in place of ending the process."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [
        signal.signal(number, lambda number, _frame: received.append(number)) for number in numbers
    ]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
