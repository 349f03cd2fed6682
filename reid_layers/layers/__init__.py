"""Thin modules over `reid_layers.functional`."""

__all__: list[str] = []
