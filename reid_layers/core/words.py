"""Counts in messages."""

_SINGULARS = {"boxes": "box", "identities": "identity", "people": "person"}


def counted(count: int, plural: str) -> str:
    singular = _SINGULARS.get(plural, plural.removesuffix("s"))
    return f"{count:,} {singular if count == 1 else plural}"
