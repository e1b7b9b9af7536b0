"""Counts the paired verdicts on a kernel of a few microseconds that does 5% more work, or none.

    python benchmarks/gpu_timing.py

It needs a GPU and nvcc. Each of the two kinds has 20 trials. It exits 1 if it finds fewer than
`LEAST_FOUND` of the slowdowns, or has a false alarm.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.gpu import checkouts, on_the_gpu

LEAST_FOUND, TRIALS = 19, 20


def main() -> int:
    if not torch.cuda.is_available():
        print(f"torch {torch.__version__} sees no GPU", file=sys.stderr)
        return 2
    paces: Counter[tuple[int, str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        before, after = checkouts(Path(folder), "timing.py")
        for trial in range(TRIALS):
            flags = ("-k", f"trial={trial}]", "--mode=eager", "--against", before)
            for result in on_the_gpu(after, "bench", *flags, to=after / "r.json").report.results:
                for name, timing in result.timings.items():
                    pace = timing.paired.pace if timing.paired else "not paired"
                    paces[result.params["percent"], name, pace] += 1
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for (percent, name, pace), count in sorted(paces.items()):
        print(f"{percent}% more work, {name}: {pace} in {count} of {TRIALS}")
    alarms = paces[0, "forward", "slower"] + paces[0, "forward kernels", "slower"]
    return 0 if paces[5, "forward kernels", "slower"] >= LEAST_FOUND and not alarms else 1


if __name__ == "__main__":
    sys.exit(main())
