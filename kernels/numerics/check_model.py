"""A small recommendation model, built once from the kernels and once from the references."""

import torch
from sparse_inputs import bags, ragged_lengths
from torch import nn

import ulpwatch_kernels as kernels
from ulpwatch import Case, check
from ulpwatch_kernels import reference

ROWS = [30, 20, 25]
BATCH = 16


class ClickModel(nn.Module):
    """Reorders weighted features, pools them, and scores them beside two plain id lookups."""

    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.bags = ops.TableBatchedEmbedding([(25, 8), (30, 12), (20, 5)], pooling="mean")
        self.ids = nn.Parameter(torch.randn(10 * 4 + 6 * 3))
        self.top = nn.Sequential(nn.Linear(25 + 7, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, values, lengths, weights, order, ids, labels):
        lengths, values, weights = self.ops.permute_2d_sparse_data(order, lengths, values, weights)
        pooled = self.bags(values, self.ops.complete_cumsum(lengths.flatten()), weights)
        pooled = self.ops.permute_pooled_embs(pooled, [8, 12, 5], [1, 2, 0])
        dense = self.ops.batch_index_select_dim0(self.ids, ids, [BATCH] * 2, [10, 6], [4, 3], True)
        logits = self.top(torch.cat([pooled, dense.view(BATCH, 7)], 1))
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels)


def click_case(**options):
    lengths = ragged_lengths(len(ROWS), BATCH)
    values, _ = bags(ROWS, lengths)
    ids = torch.cat([torch.randint(10, (BATCH,)), torch.randint(6, (BATCH,))])
    order, labels = torch.tensor([2, 0, 1]), torch.rand(BATCH)
    args = (values, lengths, torch.randn(len(values)), order, ids, labels)
    return Case(ClickModel(kernels), ClickModel(reference), args, **options)


@check
def click_model_training():
    return click_case(modes=["eager", "joint"], steps=2)


@check
def click_model_serving():
    return click_case(modes=["aoti"])
