"""Keep torch's threads from spinning while other programs need the cores.

Between parallel regions OpenMP's threads spin, which is fastest on an idle machine. On a busy one
they spend their turns waiting for a thread that has no core, and run far slower than one thread
would. Using fewer threads would change the rounding, and so the weights that a seed gives.

GNU OpenMP has no call to stop the spinning, but it sleeps instead whenever it manages more
threads than there are cores. So, while the cores are contended, a second and idle team is kept.
"""

from __future__ import annotations

import os
import threading
import time
from typing import NamedTuple

import psutil
import torch

INTERVAL = 0.2  # seconds between looks at the load
SLACK = 0.35  # the part of a core that other programs may take from our threads


class _Reading(NamedTuple):
    time: float
    others: float  # CPU seconds that other processes have spent on our cores
    cores: int

    @classmethod
    def now(cls) -> _Reading:
        every = psutil.cpu_times(percpu=True)
        ours = [every[core] for core in os.sched_getaffinity(0) if core < len(every)]
        busy = sum(core.user + core.nice + core.system for core in ours)
        return cls(time.monotonic(), busy - time.process_time(), len(ours))


class _Watch:
    def __init__(self) -> None:
        self.last: _Reading | None = None
        self.release: threading.Event | None = None  # ends the idle team, while there is one

    def __call__(self) -> None:
        """Call it between steps of work, as often as is convenient."""
        last = self.last
        if not hasattr(os, "sched_getaffinity") or (
            last and time.monotonic() - last.time < INTERVAL
        ):
            return
        self.last = now = _Reading.now()
        if last is None:
            return
        free = now.cores - (now.others - last.others) / (now.time - last.time)
        contended = 1 < torch.get_num_threads() > free + SLACK
        if contended and not self.release:
            self.release = threading.Event()
            threading.Thread(target=_keep_a_team, args=[self.release], daemon=True).start()
        elif self.release and not contended:
            self.release.set()
            self.release = None


def _keep_a_team(release: threading.Event) -> None:
    """Any parallel region gives a thread a team of its own, which lasts as long as the thread."""
    torch.ones(2**17)
    release.wait()


share_cores = _Watch()
