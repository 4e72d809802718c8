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
def process_group(device: str | None) -> Iterator[torch.device]:
    """Under torchrun, join the process group. Yield this process's device."""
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

    def note_signal(number: int, _frame: object) -> None:
        received.append(number)

    previous_handlers = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        previous_handlers[number] = signal.signal(number, note_signal)
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
