import torch


def assert_verbose_allclose(tensor1, tensor2, rtol=1e-5, atol=1e-8):
    assert not ((tensor1 - tensor2).abs() > atol + rtol * tensor2.abs()).any()


def assert_few_mismatches(a, b):
    assert (~torch.isclose(a, b, rtol=0, atol=1e-2)).sum() == 0


def check_forward_and_backward(op, reference, x):
    x.requires_grad_()
    out, expected = op(x), reference(x)
    torch.testing.assert_close(out, expected, rtol=0, atol=1e-2)
    grad, expected_grad = (torch.autograd.grad(y.square().sum(), x)[0] for y in (out, expected))
    torch.testing.assert_close(grad, expected_grad, rtol=0, atol=1e-2)
