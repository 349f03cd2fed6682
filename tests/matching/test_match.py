"""What `match` takes, and what it refuses."""

import math

import numpy as np
import pytest
import torch

from benchmarks.networks import random_network
from reid_layers import MahalanobisMetric, calibrate_threshold, match, match_quality, match_scores
from reid_layers.matching import pairwise

ALIKE = np.ones((4, 2))


@pytest.fixture
def network():
    return random_network(4, 30, 32, noise=0.4, visibility=0.7)


def test_tensors_arrays_lists_and_text_agree(network, device):
    embeddings, labels, cameras = network
    expected = match(embeddings.to(device), cameras.to(device), threshold=0.6).identities
    assert expected.device.type == device.type and expected.dtype == torch.int64
    assert match_quality(expected, labels, cameras).f1 == 1
    frozen = embeddings.numpy().copy()
    frozen.flags.writeable = False
    names = np.array(["gate", "hall", "Straße", "yard"])[cameras]
    for rows, seen_by in [
        (embeddings.tolist(), cameras.tolist()),
        (frozen, names),
        (frozen[:, ::-1], names.astype(object)),
        (frozen.astype(">f8"), cameras.double()),
        (embeddings.half().numpy(), -cameras * 2**60),
        (embeddings.bfloat16(), cameras.to(torch.uint8)),
        (embeddings.T.contiguous().T.requires_grad_(), cameras),
        (embeddings.double() * 1e-200, cameras),
        (embeddings * 1e30, cameras),
    ]:
        assert match(rows, seen_by, threshold=0.6).identities.tolist() == expected.tolist()


def test_global_torch_settings_change_nothing(network):
    embeddings, _, cameras = network
    before, expected = embeddings.clone(), match(embeddings, cameras, threshold=0.6)
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        assert match(embeddings, cameras, threshold=0.6).objective == expected.objective
    torch.set_default_dtype(torch.float64)
    try:
        assert match(embeddings, cameras, threshold=0.6).objective == expected.objective
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(embeddings, before)


@pytest.mark.parametrize("options", [{"complete": True}, {"threshold": 0.5}])
def test_no_observations_and_one_camera(options):
    for empty in (match(np.empty((0, 8)), [], **options), match_scores([], [], **options)):
        assert empty.identities.shape == (0,) and empty.objective == 0
    identities, objective = match(ALIKE, [3, 3, 3, 3], **options)
    assert identities.tolist() == [0, 1, 2, 3] and objective == 0


def test_a_learnt_metric_scores_by_minus_the_squared_distance(network):
    embeddings, _, cameras = network
    factor = torch.eye(32) + 0.1 * torch.randn(32, 32)
    found = match(
        embeddings, cameras, threshold=-1, metric=MahalanobisMetric.from_matrix(factor @ factor.T)
    )
    scores = -torch.cdist(embeddings @ factor, embeddings @ factor).square()
    expected = match_scores(scores, cameras, threshold=-1)
    assert torch.equal(found.identities, expected.identities)
    assert found.objective == pytest.approx(expected.objective, rel=1e-4) and found.objective > 0


def test_a_track_belongs_to_its_camera_and_is_pooled():
    embeddings = [[1, 1], [100, -100], [0, 1], [0, 1], [1, 0]]
    found = match(embeddings, [0, 0, 0, 1, 1], threshold=0.9, tracks=[7, 7, 8, 7, 8])
    assert found.identities.tolist() == [0, 0, 1, 1, 0]
    assert found.objective == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("spans", "tracks", "joined"),
    [
        ([[0, 4], [5, 9]], None, True),
        ([[0, 5], [5, 9]], None, False),
        ([[3, 3], [3, 3]], None, False),
        ([[0, 0], [9, 9], [4, 5]], [1, 1, 2], False),
        ([[0, math.inf], [7, 8]], None, False),
        (np.array([[0, 1], [2, 3]]) + 1_800_000_000 * 10**9, None, True),
        (np.array([[0, 1], [2, 3]], "datetime64[s]"), None, True),
    ],
)
def test_spans_let_one_camera_join_unless_they_overlap(spans, tracks, joined):
    found = match(ALIKE[: len(spans)], [0] * len(spans), threshold=0.5, tracks=tracks, spans=spans)
    assert (found.identities[0] == found.identities[-1]) == joined


def test_progress_rises_to_one_and_can_stop_the_search(network):
    seen = []
    match(network.embeddings, network.cameras, threshold=0.2, progress=seen.append)
    assert seen == sorted(seen) and seen[0] >= 0 and seen[-1] == 1

    def interrupt(fraction):
        if fraction > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        match(network.embeddings, network.cameras, threshold=0.2, progress=interrupt)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"threshold": None}, "calibrate_threshold"),
        ({"threshold": math.nan}, "threshold must be a finite"),
        ({"complete": True}, "takes no threshold"),
        ({"complete": True, "threshold": None, "cameras": [0, 0, 0, 1]}, "between 1 and 3"),
        ({"embeddings": ALIKE * [[1], [1], [math.nan], [1]]}, "embeddings has NaN .* row 2"),
        ({"embeddings": ALIKE * -math.inf, "metric": "euclidean"}, "embeddings has NaN"),
        ({"embeddings": ALIKE * [[1], [0], [1], [1]]}, "embeddings has a zero vector.* row 1"),
        ({"embeddings": ALIKE * [[1], [-1], [1], [1]], "tracks": [0, 0, 0, 1]}, "once pooled"),
        ({"embeddings": np.eye(4) * 1e20, "metric": "euclidean"}, "embeddings is too large"),
        ({"embeddings": np.ones(4)}, "embeddings must have two axes"),
        ({"embeddings": np.ones((4, 0))}, "at least one column"),
        ({"embeddings": [[1], [1, 2], [3], [4]]}, "embeddings must be"),
        ({"embeddings": torch.ones(1).expand(10**10, 8)}, "embeddings has .* past the limit"),
        ({"embeddings": np.broadcast_to(1, (10**10, 8))}, "embeddings has .* past the limit"),
        ({"cameras": [0, 1]}, r"cameras must have shape \(4,\)"),
        ({"cameras": [0, 1, 1.5, math.nan]}, "cameras must hold"),
        ({"cameras": [0, 1, None, 1]}, "cameras must hold"),
        ({"tracks": [0]}, "tracks must have shape"),
        ({"spans": [[0, 1]] * 3}, "spans must be"),
        ({"spans": [[0, 1], [0, 1], [2, 1], [0, 1]]}, "spans must have start <= end.* row 2"),
        ({"spans": [[0, math.nan]] * 4}, "spans must have"),
        ({"metric": "manhattan"}, "metric must be"),
        ({"metric": MahalanobisMetric(3)}, "metric's width, 3, got 2"),
        ({"effort": 0}, "effort"),
    ],
)
def test_match_names_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        match(**{"embeddings": ALIKE, "cameras": [0, 0, 1, 1], "threshold": 0.5, **changes})


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([[0, math.nan], [math.nan, 0]], r"scores must be numbers.* at \[0, 1\]"),
        ([[0, math.inf], [math.inf, 0]], "scores must be numbers"),
        ([[0, 0.9], [0, 0]], "scores must be symmetric"),
        ([[0, 0.9], [-math.inf, 0]], "scores must be symmetric"),
        ([[0, -math.inf], [0.9, 0]], "scores must be symmetric"),
        (np.ones((2, 3)), "scores must be square"),
        (np.ones((3, 3)), "cameras must have shape"),
        (np.broadcast_to(1, (10**6, 10**6)), "past the limit"),
    ],
)
@pytest.mark.parametrize("options", [{"complete": True}, {"threshold": 0.5}])
def test_match_scores_names_bad_input(scores, message, options):
    with pytest.raises(ValueError, match=message):
        match_scores(scores, [0, 1], **options)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("images", [1, 3])
def test_a_calibrated_threshold_carries_over_to_new_people(metric, images):
    known, new = (random_network(4, 150, 32, 0.7, 0.5, seed) for seed in (1, 2))
    repeated = (torch.cat([values] * images) for values in known)
    threshold = calibrate_threshold(*repeated, metric=metric)

    def f1(value):
        found = match(new.embeddings, new.cameras, threshold=value, metric=metric, effort=0.1)
        return match_quality(found.identities, new.labels, new.cameras).f1

    cosines = np.linspace(0.3, 0.7, 9)
    assert f1(threshold) > max(map(f1, cosines if metric == "cosine" else 2 * cosines - 2)) - 0.03


@pytest.mark.parametrize("labels", [[1, 2, 3, 4], [1, 1, 1, 1], [-1] * 4, [1, 1, 2, 2]])
def test_calibration_needs_a_match_and_a_stranger(labels):
    with pytest.raises(ValueError, match="labels must name"):
        calibrate_threshold(ALIKE, labels, [0, 0, 1, 1])


def test_quality_counts_cross_camera_pairs_of_known_tracks():
    quality = match_quality(
        identities=[0, 0, 0, 0, 0, 0, 1],
        labels=[5, 5, 6, 5, 7, -1, 5],
        cameras=[0, 0, 0, 1, 2, 3, 3],
        tracks=[0, 0, 0, 0, 0, 0, 1],
    )
    assert quality == pytest.approx((1 / 3, 1 / 3, 1 / 3))


def test_matching_pair_by_pair_can_contradict_itself():
    scores, cameras = np.array([[0, 0.9, 0.8], [0.9, 0, 0.1], [0.8, 0.1, 0]]), np.arange(3)
    links = pairwise.links_by_pair(scores, cameras, 0.5)
    assert pairwise.contradictions(links) == 1
    assert pairwise.link_quality(links, np.array([0, 0, 1]), cameras) == (0.5, 1, 2 / 3)
    identities = match_scores(scores, cameras, threshold=0.5).identities
    assert pairwise.contradictions(pairwise.links_of(identities)) == 0
