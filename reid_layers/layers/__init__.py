"""Thin modules over `reid_layers.functional`."""

from reid_layers.layers.batch_triplet_loss import BatchTripletLoss
from reid_layers.layers.cadl_loss import CADLLoss, CADLStatistics
from reid_layers.layers.consistent_association import ConsistentAssociation
from reid_layers.layers.mahalanobis_metric import MahalanobisMetric
from reid_layers.layers.statistics import TripletStatistics
from reid_layers.layers.triplet_maha_loss import TripletMahaLoss
from reid_layers.layers.triplet_selection import TripletSelection

__all__ = [
    "BatchTripletLoss",
    "CADLLoss",
    "CADLStatistics",
    "ConsistentAssociation",
    "MahalanobisMetric",
    "TripletMahaLoss",
    "TripletSelection",
    "TripletStatistics",
]
