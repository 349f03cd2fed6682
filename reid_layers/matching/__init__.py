"""Identities across cameras."""

__all__: list[str] = []
