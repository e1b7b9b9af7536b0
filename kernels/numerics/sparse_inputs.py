"""Random inputs for the suites. The harness seeds torch before each draw.

It draws a case again until its smallest result has some thousands of elements, so a case of about
3,000 indices is checked sooner than a tiny one.
"""

import torch

FLOATS = [torch.float32, torch.float16, torch.bfloat16]

# A compile costs seconds and does not depend on the path that a kernel takes. So each operator
# has a few cases in every mode, and its wide grids of shapes and dtypes run in these.
EAGER = ["eager"]
UNCOMPILED = ["eager", "export", "export_strict"]


def ragged_lengths(*shape, longest=6, dtype=torch.int64):
    """About a quarter are zero, but never all, so a traced size is never the special 0 or 1."""
    lengths = torch.randint(1, longest + 1, shape) * (torch.rand(shape) > 0.25)
    lengths.view(-1)[:1] = longest
    return lengths.to(dtype)


def bags(rows, lengths, dtype=torch.int64, hot=0.0):
    """`(indices, offsets)` for features with these row counts and bag lengths.

    A share `hot` of each feature's indices falls on its last two rows.
    """
    parts = []
    for count, feature in zip(rows, lengths, strict=True):
        size = (int(feature.sum()),)
        crowded = count - 1 - torch.randint(min(2, count), size)
        parts.append(torch.where(torch.rand(size) < hot, crowded, torch.randint(count, size)))
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), *lengths]).cumsum(0)
    return torch.cat(parts).to(dtype), offsets.to(dtype)


def floats(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)
