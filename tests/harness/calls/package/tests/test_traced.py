import torch
import toy
from toy import traced


def test_traced():
    x = torch.randn(4, 8, requires_grad=True)
    traced.triple(x)
    traced.triple_and_add(x)
    torch.ops.toy.triple(x)
    toy.negate(x)
