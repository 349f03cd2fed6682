"""The Python side of the GPU paths. test_stand_in.py runs this file in a process of its own."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from reid_layers import MahalanobisMetric, evaluation, functional, matching, training
from reid_layers.core import native
from reid_layers.data.footage.synthetic import draw_footage
from reid_layers.jobs import match_source
from reid_layers.jobs.demo import demo_model
from reid_layers.models import embed_crops, export_onnx, load_model
from reid_layers.training.settings import Settings
from reid_layers.training.start import initial_model
from tests.caffe.helpers import dense, inputs
from tests.devices.stand_in import DEVICE, DeviceKernels, counting
from tests.layers.models import NAMES, Model, batch, loss_and_grads
from tests.models.nets import Small, crops
from tests.models.test_models import caffe_files
from tests.models.test_osnet import osnet_weights
from tests.models.test_torch_files import STATED, save_exported
from tests.training.people import TINY, drawn


@pytest.fixture(autouse=True, params=["kernels", "plain torch"])
def route(request, monkeypatch):
    """As on a GPU where the kernels load, and on one where they do not."""
    kernels = DeviceKernels(native.CPU.module, on_gpu=True) if request.param == "kernels" else None
    monkeypatch.setattr(native, "kernels_for", lambda x: native.CPU if x.is_cpu else kernels)
    return request.param


def people(count, cameras=3, width=32):
    rows = torch.arange(count * cameras)
    labels = rows % count
    embeddings = torch.randn(count, width)[labels] + 0.3 * torch.randn(len(rows), width)
    return embeddings, labels, rows // count


def test_the_device_refuses_the_host_and_counts_waits():
    x = torch.tensor([1.0, 2.0], device=DEVICE)
    with pytest.raises(RuntimeError, match="both"):
        x + torch.ones(2)
    with counting() as counts:
        assert (x.sum().item(), x[x > 1].tolist()) == (3, [2])
    assert (counts["waits"], counts["bytes to host"]) == (3, 4)


@pytest.mark.parametrize("name", NAMES)
def test_layers_give_the_cpus_result_and_only_cadl_waits(name, route):
    model, (embeddings, labels, cameras) = Model(name), batch(20)
    labels[:2] = -1
    moved, rows = copy.deepcopy(model).to(DEVICE), embeddings.to(DEVICE)
    with counting() as counts:
        found = loss_and_grads(moved, rows, labels, cameras)
    expected = loss_and_grads(model, embeddings, labels, cameras)
    assert_close([x.cpu() for x in (found[0], *found[1])], [expected[0], *expected[1]])
    assert counts["waits"] == (name == "cadl" or (name == "relaxed" and route != "kernels"))


@pytest.mark.parametrize("mining", ["hard", "semihard", "all"])
def test_mining_takes_as_many_operations_for_any_batch(mining):
    totals = []
    for size in (4, 32):
        embeddings, labels, _ = batch(size, device=DEVICE)
        with counting() as counts:
            functional.batch_triplet_loss(embeddings, labels, mining=mining)
        totals.append(counts)
    assert totals[0] == totals[1] and not totals[0]["waits"]


def test_moving_only_the_metric_moves_the_loss():
    model, (embeddings, *ids) = Model("warm-up", head=False), batch(4)
    expected = copy.deepcopy(model)(embeddings, *ids)
    model.loss.metric.to(DEVICE)
    assert_close(model(embeddings.to(DEVICE), *ids).cpu(), expected)


def test_the_solver_stops_soon_after_it_converges():
    seen = torch.nn.functional.normalize(people(30)[0]).view(3, 30, -1)
    similarity = (seen[:, None] @ seen[None].mT + 1) / 2
    with counting() as counts:
        found = functional.consistent_association(similarity.to(DEVICE))
    assert_close(found.cpu(), functional.consistent_association(similarity), atol=1e-2, rtol=0)
    assert counts["operations"] < 12_000 and counts["waits"] <= 7


@pytest.mark.parametrize("options", [{"threshold": 0.6}, {"complete": True}])
def test_match(options):
    embeddings, _, cameras = people(20)
    found = matching.match(embeddings.to(DEVICE), cameras.to(DEVICE), **options)
    expected = matching.match(embeddings, cameras, **options)
    assert found.identities.tolist() == expected.identities.tolist()
    assert found.objective == pytest.approx(expected.objective, rel=1e-4)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", MahalanobisMetric(256)], ids=str)
def test_evaluate_leaves_the_gallery_on_the_device(metric):
    embeddings, labels, cameras = people(50, 6, 256)
    ids = labels[:20], labels[20:], cameras[:20], cameras[20:]
    expected = evaluation.evaluate(embeddings[:20], embeddings[20:], *ids, metric=metric)
    moved = embeddings.to(DEVICE)
    with counting() as counts:
        found = evaluation.evaluate(moved[:20], moved[20:], *ids, metric=metric)
    assert_close(found.cmc, expected.cmc)
    assert counts["bytes to host"] < embeddings.nbytes / 10


def test_reranking():
    embeddings = people(20)[0]
    expected = evaluation.reranked_distances(embeddings[:20], embeddings[20:])
    found = evaluation.reranked_distances(embeddings[:20].to(DEVICE), embeddings[20:].to(DEVICE))
    assert_close(found.cpu(), expected)


@pytest.mark.parametrize("recipe", ["batch-hard", "cadl", "mahalanobis"])
def test_train_and_embed(tmp_path, recipe):
    images, settings = drawn(), {**TINY, "recipe": recipe, "steps": 2, "device": DEVICE}
    with counting() as counts:
        model = training.train(images, tmp_path, **settings)
    assert counts["operations"]
    found, expected = (training.embed(images, model, device=x).embeddings for x in (DEVICE, "cpu"))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", MahalanobisMetric(32)], ids=str)
def test_calibrating_and_matching_tracks_with_spans(metric):
    embeddings, labels, cameras = people(12)
    embeddings, labels, cameras = embeddings.repeat(2, 1), labels.repeat(2), cameras.repeat(2)
    starts = torch.arange(len(labels)) % 36
    results = []
    for device in ("cpu", DEVICE):
        x, y, z, spans = (
            t.to(device) for t in (embeddings, labels, cameras, starts.repeat(2, 1).T)
        )
        options = {"metric": metric, "tracks": y, "spans": spans}
        threshold = matching.calibrate_threshold(x, y, z, **options)
        results.append(matching.match(x, z, threshold=threshold, **options).identities)
    assert results[1].device == DEVICE
    assert results[0].tolist() == results[1].tolist() == labels.tolist()


def test_learning_a_site():
    embeddings, labels, cameras = (torch.cat([x, x]) for x in people(30))
    starts = 10.0 * labels + 20 * cameras + torch.rand(len(labels))
    columns = {
        "embeddings": embeddings + 0.1 * torch.randn_like(embeddings),
        "cameras": cameras,
        "tracks": labels,
        "spans": torch.stack([starts, starts + 1], 1),
        "boxes": 10 + 100 * torch.rand(len(labels), 4),
    }
    expected = matching.match(**columns)
    found = matching.match(**{name: x.to(DEVICE) for name, x in columns.items()})
    assert found.identities.device == found.confidence.device == DEVICE
    assert found.identities.tolist() == expected.identities.tolist() == labels.tolist()
    assert_close(found.confidence.cpu(), expected.confidence, atol=1e-3, rtol=0)
    assert found.site.describe() == expected.site.describe()


def test_a_site_that_remembers():
    embeddings, labels, cameras = people(30)
    site, expected = matching.Site(), matching.Site()
    for camera in cameras.unique():
        columns = [x[cameras == camera] for x in (embeddings, cameras, labels)]
        moved = [x.to(DEVICE) for x in columns]
        found = site.add(*moved[:2], tracks=moved[2])
        assert found.identities.device == found.confidence.device == DEVICE
        assert (
            found.identities.tolist() == expected.add(*columns[:2], tracks=columns[2])[0].tolist()
        )
    assert site.find(moved[0][0]).best.identity == found.identities.tolist()[0]


@pytest.mark.parametrize("rule", [{}, {"threshold": 0.75}], ids=["learnt", "threshold"])
def test_footage(tmp_path, rule):
    draw_footage(tmp_path, people=3, cameras=2, size=(240, 136), seed=1)
    with counting() as counts:
        found = match_source(tmp_path, model=demo_model(), **rule, device=DEVICE)
    expected = match_source(tmp_path, model=demo_model(), **rule, device="cpu")
    assert counts["operations"]
    np.testing.assert_equal(dict(found.columns), dict(expected.columns))


@pytest.fixture(scope="module", params=["module", "exported", "onnx", "osnet", "resnet", "caffe"])
def ready_model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "net"
    match request.param:
        case "module":
            return load_model(nn.Sequential(Small().body, nn.Flatten()), **STATED)
        case "exported":
            return load_model(save_exported(Small().eval(), path.with_suffix(".pt2")), **STATED)
        case "onnx":
            export_onnx(load_model(Small(), **STATED), path.with_suffix(".onnx"))
            return load_model(path.with_suffix(".onnx"))
        case "osnet":
            torch.save(osnet_weights(), path.with_suffix(".pth"))
            return load_model(path.with_suffix(".pth"))
        case "resnet":
            settings = Settings(backbone="timm:resnet18", weights="random", size=(64, 32))
            return initial_model(settings, None).eval()
        case _:
            text = inputs(x=(1, 3, 12, 6)) + dense("x", "fc", 5)
            return load_model(*caffe_files(path.parent, text), mean=[0], scale=0.01)


def test_ready_models(ready_model):
    found, expected = (
        np.concatenate(list(embed_crops(crops(2), ready_model, device=x))) for x in (DEVICE, "cpu")
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
