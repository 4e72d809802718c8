"""The one training loop.

Everything random in a step comes from the seed and the step's number, so a resumed run needs no
generator state, and is the same as an unbroken one.
"""

import math
import signal
import time
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from whatwhere._storage.memory import reusing_memory
from whatwhere._utils.arrays import generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import prefetch
from whatwhere._utils.progress import logger, progress_bar
from whatwhere.models.networks.processes import mean_over_processes, n_processes, process_index
from whatwhere.training.gradients import differentiate, measure
from whatwhere.training.launch import deferred_signals
from whatwhere.training.objective import Batch, Objective
from whatwhere.training.run_folder import OtherRunError, RunFolder

CHECKPOINT_SECONDS = 120


class Loop:
    def __init__(
        self, objective: Objective, run: RunFolder, device: torch.device, seed: int
    ) -> None:
        self._objective, self._run, self._device, self._seed = (
            objective.to(device),
            run,
            device,
            seed,
        )
        self._settings, self._leader = objective.settings, process_index() == 0
        self._optimizer = objective.make_optimizer()
        self.history = run.restore(objective, self._optimizer)
        self._saved_step, self._saved_at = self.history.step, time.monotonic()

    def run(self) -> None:
        history, steps = self.history, self._settings.steps
        if history.step > steps:
            raise OtherRunError(
                f"{self._run.path} is already at step {history.step:,}; ask for more steps "
                f"than {steps:,}."
            )
        if self._leader:
            self._run.begin()
            if history.step:
                logger.info(
                    f"Resuming at step {history.step:,} of {steps:,}."
                    if history.step < steps
                    else f"All {steps:,} steps are done already."
                )
        with (
            torch.random.fork_rng([self._device] if self._device.type == "cuda" else []),
            deferred_signals() as received,
            reusing_memory(),
            progress_bar("Training", steps, done=history.step, show=self._leader) as progress,
        ):
            if not history.rows:
                self._record(validate=True, save=True)
            stop, began = 0, time.monotonic()
            for batch in prefetch(self._batch(step) for step in range(history.step, steps)):
                waited = time.monotonic() - began
                measures = self._step(batch)
                seconds = time.monotonic() - began
                history.step, history.seconds = history.step + 1, history.seconds + seconds
                history.recent.append(measures | {"seconds": seconds, "waited": waited})
                stop = self._agree(max(received, default=0))
                validate = (
                    history.step % self._settings.validate_every == 0 or history.step == steps
                )
                self._record(
                    validate=validate,
                    save=validate or time.monotonic() - self._saved_at > CHECKPOINT_SECONDS,
                )
                progress.set_postfix_str(f"loss {measures['loss']:.3f}", refresh=False)
                progress.update()
                if stop:
                    break
                began = time.monotonic()
            self._save()
        if stop and history.step < steps:
            if self._leader:
                logger.info(
                    f"Stopped and saved at step {history.step:,}; the same command goes "
                    "on from there."
                )
            raise KeyboardInterrupt if stop == signal.SIGINT else SystemExit(128 + stop)

    def _agree(self, number: int) -> int:
        """A signal that reached any process."""
        if n_processes() == 1:
            return number
        highest = torch.tensor(number, device=self._device)
        torch.distributed.all_reduce(highest, torch.distributed.ReduceOp.MAX)
        return int(highest)

    def _batch(self, number: int, *, held_out: bool = False) -> Batch:
        size = self._settings.batch_size
        share = slice(
            process_index() * size // n_processes(), (process_index() + 1) * size // n_processes()
        )
        rng = (
            generator(0, "validation", number)
            if held_out
            else generator(self._seed, "batch", number)
        )
        batch = self._objective.data.batch(rng, size, share, held_out=held_out)
        pinned = self._device.type == "cuda"
        return {name: values.pin_memory() for name, values in batch.items()} if pinned else batch

    def _numbers(self, measures: Mapping[str, Tensor]) -> dict[str, float]:
        values = mean_over_processes(
            torch.stack([value.detach().float() for value in measures.values()])
        ).tolist()
        if not all(map(math.isfinite, values)):
            raise self._diverged()
        return dict(zip(measures, values, strict=True))

    def _diverged(self) -> InputError:
        return InputError(
            f"Training gave a value that is not finite after step {self.history.step:,}. "
            f"{self._run.path} keeps "
            f"the checkpoint of step {self._saved_step:,}; try a lower learning rate."
        )

    def _step(self, batch: Batch) -> dict[str, float]:
        torch.manual_seed(
            generator(self._seed, "step", self.history.step, process_index()).integers(2**62)
        )
        numbers = self._numbers(differentiate(self._objective, batch, self._device))
        self._objective.update(self._optimizer, self.history.step)
        return numbers

    def _record(self, *, validate: bool, save: bool) -> None:
        history = self.history
        if validate:
            self._objective.eval()
            with torch.no_grad():
                batches = (
                    self._batch(n, held_out=True) for n in range(self._settings.validation_batches)
                )
                held_out = _mean(
                    [
                        self._numbers(measure(self._objective, batch, self._device))
                        for batch in batches
                    ]
                )
            self._objective.train()
            recent = _mean(history.recent)
            waiting = (
                {"data_wait_share": recent.pop("waited") / recent.pop("seconds")} if recent else {}
            )
            held_out = {f"val_{name}": value for name, value in held_out.items()}
            history.rows.append(
                {"step": history.step, **recent, **held_out, "seconds": history.seconds, **waiting}
            )
            history.recent.clear()
        if self._leader and history.step % self._settings.snapshot_every == 0:
            self._run.snapshot(self._objective, history.step)
        if save:
            self._save()

    def _save(self) -> None:
        weights = self._objective.state_dict().values()
        if not torch.cat([tensor.flatten() for tensor in weights]).isfinite().all():
            raise self._diverged()
        if self._leader:
            self._run.save(self._objective, self._optimizer, self.history)
        self._saved_step, self._saved_at = self.history.step, time.monotonic()


def _mean(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: sum(row[name] for row in rows) / len(rows) for name in (rows[0] if rows else ())}
