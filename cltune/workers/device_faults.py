"""Tells a fault of the device from a fault of the job, so that one bad GPU cannot fail a whole queue."""

import re
from typing import TYPE_CHECKING

from cltune.errors import CltuneError

if TYPE_CHECKING:
    from cltune.engine.job import JobResult

_NO_ROOM_OR_CRASH = re.compile("OutOfMemoryError|CUDA out of memory|The worker process died")
_CUDA_ERROR = re.compile("AcceleratorError|CUDA (driver )?error|cuDNN error|CUBLAS_STATUS_|CUDNN_STATUS_")


class UnusableDevice(CltuneError):
    """It failed before the job began, so the job is not to blame."""

    def as_the_last(self) -> CltuneError:
        return CltuneError(
            f"{self}, and no other is left. Finished runs are stored. Mend or free it, or use --device cpu."
        )


def may_be_the_devices(answer: "JobResult | str") -> bool:
    """Whether another device could do better: this one may be busy, smaller or failing."""
    return spoils_its_process(answer) or any(map(_NO_ROOM_OR_CRASH.search, _errors(answer)))


def spoils_its_process(answer: "JobResult | str") -> bool:
    """After most of CUDA's errors, every later call in that process fails too."""
    return any(map(_CUDA_ERROR.search, _errors(answer)))


def _errors(answer: "JobResult | str") -> list[str]:
    return [answer] if isinstance(answer, str) else [record.error or "" for record in answer.records]
