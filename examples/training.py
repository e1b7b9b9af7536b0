"""A classifier trained for ten steps beside its reference, on the ExecuTorch runtime too."""

import torch
import torch.nn.functional as F
from torch import nn

from ulpwatch import Case, Dynamic, check


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 5)

    def forward(self, x, labels):
        return F.cross_entropy(self.linear(x), labels)


class PlainClassifier(Classifier):
    def forward(self, x, labels):
        probabilities = (x @ self.linear.weight.T + self.linear.bias).softmax(-1)
        return -probabilities.gather(1, labels[:, None]).log().mean()


@check(batch=Dynamic(32, 19))
def classifier(batch):
    return Case(
        Classifier(),
        PlainClassifier(),
        args=(torch.randn(batch, 16), torch.randint(5, (batch,))),
        steps=10,
        optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.1),
        modes=["eager", "joint", "executorch"],
    )
