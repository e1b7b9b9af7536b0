"""The package under test."""

import torch

HAS_EXTENSION = True


def softmax(x):
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


def total(x):
    return x.sum(-1)


def assert_ratio(label, wanted, got, ratio):
    assert (wanted - got).norm() / wanted.norm() < ratio, label


def rotate(rotation, x):
    if not torch.allclose(rotation @ rotation.T, torch.eye(len(rotation))):
        raise ValueError("not a rotation")
    return x @ rotation
