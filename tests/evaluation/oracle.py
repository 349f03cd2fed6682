"""The definitions, as slow loops, and people to try them on."""

import numpy as np
import torch


def people(queries=40, gallery=173, width=6, count=15, noise=0.6, dtype=torch.float64):
    """The arguments of `evaluate`. Labels run from -1, which is junk."""
    centres = torch.randn(count + 1, width, dtype=torch.float64)
    labels = [torch.randint(-1, count, (size,)) for size in (queries, gallery)]
    points = [centres[ids] + noise * torch.randn(len(ids), width) for ids in labels]
    cameras = [torch.randint(3, (size,)) for size in (queries, gallery)]
    return [*(x.to(dtype) for x in points), *labels, *cameras]


def on(device, arguments):
    return [x.to(device) for x in arguments]


def distances(x, y, metric="cosine"):
    x, y = x.double(), y.double()
    if metric == "cosine":
        return 1 - torch.cosine_similarity(x[:, None], y[None], dim=2)
    matrix = torch.eye(x.shape[1]) if metric == "euclidean" else metric.matrix.detach()
    gaps = x[:, None] - y[None]
    return (gaps @ matrix.double() * gaps).sum(2)


def scores(matrix, query_labels, gallery_labels, query_cameras, gallery_cameras):
    """For each query: its results, the ranks of its matches, and AP by either rule."""
    gallery = list(zip(gallery_labels.tolist(), gallery_cameras.tolist(), strict=True))
    queries = zip(matrix.tolist(), query_labels.tolist(), query_cameras.tolist(), strict=True)
    for row, label, camera in queries:
        allowed = [
            j for j, image in enumerate(gallery) if image[0] != -1 and image != (label, camera)
        ]
        results = sorted(allowed, key=row.__getitem__)
        ranks, stepped, trapezoid, before = [], 0, 0, 1
        for rank, j in enumerate(results, 1):
            hit = gallery[j][0] == label
            ranks += [rank] * hit
            precision = len(ranks) / rank
            stepped += hit * precision
            trapezoid += hit * (before + precision) / 2
            before = precision
        total = len(ranks) or np.nan
        yield results, ranks, {"torchreid": stepped / total, "trapezoid": trapezoid / total}


def reranked(query, gallery, metric, k1=20, k2=6, original_weight=0.3):
    points = torch.cat([query, gallery])
    original = distances(points, points, metric).numpy() ** 2
    original /= original.max(1, keepdims=True)
    everyone = range(len(points))
    order = [sorted(everyone, key=lambda j, i=i: (j != i, original[i, j])) for i in everyone]

    def reciprocal(i, k):
        return {j for j in order[i][: k + 1] if i in order[j][: k + 1]}

    weights = np.zeros_like(original)
    for i in everyone:
        core = reciprocal(i, k1)
        around = [reciprocal(j, round(k1 / 2)) for j in core]
        members = list(core.union(*(x for x in around if len(x & core) > 2 * len(x) / 3)))
        weights[i, members] = np.exp(-original[i, members]) / np.exp(-original[i, members]).sum()
    weights = np.stack([weights[order[i][:k2]].mean(0) for i in everyone])
    left, right = weights[: len(query), None], weights[None, len(query) :]
    jaccard = 1 - np.minimum(left, right).sum(2) / np.maximum(left, right).sum(2)
    original = original[: len(query), len(query) :]
    return torch.from_numpy((1 - original_weight) * jaccard + original_weight * original)
