"""A program that outlives its parent just long enough to end the processes that the parent left.

Each line of input is a process group and the signal that ends it, or 0 once it has ended. The input
closes when the parent dies, however it dies. No exit handler can promise that under SIGKILL.
"""

import os
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    groups = {int(group): int(number) for group, number in map(str.split, sys.stdin)}
    for group, last_signal in groups.items():
        if last_signal:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, last_signal)
                os.killpg(group, signal.SIGCONT)
