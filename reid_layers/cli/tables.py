"""The scores of `reid-layers evaluate`, as text for the terminal."""

import math
from typing import Any

from reid_layers.evaluation import NetworkAccuracy, Ranking
from reid_layers.evaluation.ranking import REPORTED_RANKS

HEADINGS = {
    **{f"rank_{k}": f"rank-{k}" for k in REPORTED_RANKS},
    "mean_ap": "mAP",
    "mean_inp": "mINP",
}
Report = dict[str, Any]


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]


def describe_rankings(report: Report, first: Ranking, metric: str) -> str:
    def percentages(name: str, scores: Report) -> list[str]:
        return [name, *(f"{100 * scores[key]:.2f}" for key in HEADINGS)]

    rows = [["%", *HEADINGS.values()], percentages(metric, report)]
    counts = f"{first.queries:,} queries against a gallery of {len(first.cmc):,}"
    if first.skipped:
        counts += f"; {first.skipped:,} more had no match in another camera and were skipped"
    if "standard_deviation" in report:
        rows.append(percentages("std. dev.", report["standard_deviation"]))
        counts += f"; mean of {len(report['splits'])} splits"
    return "\n".join([*_table(rows), counts])


def describe_network(found: NetworkAccuracy) -> str:
    names = [text if text.isprintable() else ascii(text) for text in map(str, found.cameras)]
    rows = [
        [name, *("-" if math.isnan(x) else f"{100 * x:.2f}" for x in row)]
        for name, row in zip(names, found.accuracy.tolist(), strict=True)
    ]
    summary = f"weighted mean {found.mean:.2%}, variance {found.variance:.4f}"
    return "\n".join([*_table([["% from \\ to", *names], *rows]), summary])
