"""Device selection and data parallelism under `accelerate launch`. Every function also works in a single process."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

GATHER_TIMEOUT = timedelta(days=1)  # a process whose shard is cached may wait hours for the others


def get_device() -> "torch.device":
    """Return the device of this process. CUDA devices are assigned round-robin by `LOCAL_RANK`."""
    import torch

    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def is_distributed() -> bool:
    """Return whether this process is one of several that `accelerate launch` started."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_main_process() -> bool:
    """Return whether this process has rank 0 or is the only process."""
    return not is_distributed() or int(os.environ["RANK"]) == 0


def map_across_processes(process_shard: Callable[[list[Item]], list[Result]], items: list[Item]) -> list[Result]:
    """Call `process_shard` on one contiguous shard of `items` per process, and return all results in order.

    This is a collective operation: it deadlocks if a process skips the call or blocks on a lock before it.
    """
    if not is_distributed():
        return process_shard(items)
    from accelerate import PartialState
    from accelerate.utils import gather_object

    # Results are gathered on the CPU, because NCCL does not support two processes on one GPU.
    state = PartialState(cpu=True, timeout=GATHER_TIMEOUT)
    start = len(items) * state.process_index // state.num_processes
    end = len(items) * (state.process_index + 1) // state.num_processes
    return list(gather_object(process_shard(items[start:end])))
