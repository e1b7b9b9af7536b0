"""The names of an environment's facts, as a worker writes them and the server reads them."""

#: A fact whose name starts so is a package's version, or the value of a variable.
PACKAGE, VARIABLE = "package:", "variable:"
#: A hash of the base's installed files, which tells apart two builds of one version.
FILES = "package files"


def is_a_detail(fact: str) -> bool:
    """Whether it is of the long list of packages and variables, and no device or main version."""
    return fact == FILES or fact.startswith((PACKAGE, VARIABLE))
