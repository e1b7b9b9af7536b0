"""Comparing JSON documents that may have gained fields."""


def missing_from(new, old, path=""):
    """The places at which `new` lacks or has changed something that `old` has."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(f"{path}.{key}", new.get(key, ...), value) for key, value in old.items()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(f"{path}[{n}]", new[n], value) for n, value in enumerate(old)]
    else:
        return [] if new == old else [f"{path}: {old!r} is now {new!r}"]
    return [place for at, ours, theirs in pairs for place in missing_from(ours, theirs, at)]
