"""CMC, mAP, re-ranking, the papers' protocols, and pictures of the results."""

__all__: list[str] = []
