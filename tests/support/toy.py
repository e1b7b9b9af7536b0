"""A tiny package with a hand-written gradient, and a suite for it."""

CONFIG = 'suites = ["numerics/*.py"]\nmodes = ["eager"]\nexplore = "off"\n'

SUITE = """
    import torch
    from toy_ops import cube
    from ulpwatch import Case, benchmark, check

    @check(size=[1000])
    def cubes(size):
        return Case(cube, lambda x: x**3, args=(torch.randn(size, requires_grad=True),))

    @benchmark()
    def cube_speed():
        return Case(cube, lambda x: x**3, args=(torch.randn(1000),))
"""


def package(slope="3"):
    return {
        "toy_ops/__init__.py": f"""
            import torch

            class Cube(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x):
                    ctx.save_for_backward(x)
                    return x * x * x

                @staticmethod
                def backward(ctx, grad):
                    (x,) = ctx.saved_tensors
                    return grad * {slope} * x * x

            def cube(x):
                return Cube.apply(x)
        """
    }


def project(config=""):
    """With no `build` in `config`, pip builds and installs it."""
    setup = 'from setuptools import setup\nsetup(name="toy-ops", packages=["toy_ops"])\n'
    return package() | {
        "ulpwatch.toml": CONFIG + config,
        "numerics/suite.py": SUITE,
        "setup.py": setup,
    }
