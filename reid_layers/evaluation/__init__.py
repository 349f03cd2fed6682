"""CMC, mAP, re-ranking, the papers' protocols, and pictures of the results."""

from reid_layers.evaluation.network import NetworkAccuracy, evaluate_network
from reid_layers.evaluation.pictures import save_cmc_plot, save_ranked_sheet
from reid_layers.evaluation.ranking import Ranking
from reid_layers.evaluation.reranking import Reranking
from reid_layers.evaluation.retrieval import evaluate, evaluate_distances, reranked_distances
from reid_layers.evaluation.splits import Split, prid2011_split

__all__ = [
    "NetworkAccuracy",
    "Ranking",
    "Reranking",
    "Split",
    "evaluate",
    "evaluate_distances",
    "evaluate_network",
    "prid2011_split",
    "reranked_distances",
    "save_cmc_plot",
    "save_ranked_sheet",
]
