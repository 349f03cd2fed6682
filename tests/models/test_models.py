import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from reid_layers import caffe
from reid_layers.data import ImageSet
from reid_layers.models import checkpoints
from reid_layers.models.backbones import Backbone, pooled_stripes
from reid_layers.training import Settings, embed, load_model, train
from reid_layers.training.start import initial_model
from tests.caffe.conftest import write_blob  # noqa: F401
from tests.caffe.helpers import dense, inputs, layer, randomize, unpacked
from tests.training.people import TINY, assert_same_model, drawn

FEW = {"steps": 1, "people": 2, "holdout": 0, "device": "cpu"}
CLASSIFIER = dense("x", "fc", 5) + dense("fc", "scores", 3) + layer("Softmax", "scores", "prob")


@pytest.fixture(scope="module")
def pair():
    return drawn().subset([0, 2, 6, 8])


@pytest.fixture(scope="module")
def trained(people, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, train(people, folder, **TINY, recipe="mahalanobis", steps=3)


def caffe_files(folder, text, **options):
    (folder / "net.prototxt").write_text(text)
    net = caffe.load(folder / "net.prototxt", **options)
    randomize(net)
    caffe.save_caffemodel(net, folder / "net.caffemodel")
    return folder / "net.prototxt", folder / "net.caffemodel"


def test_a_checkpoint_carries_everything(trained, strangers, tmp_path):
    folder, model = trained
    model.save(tmp_path / "copy.pt")
    expected = embed(strangers, model)
    assert (expected.threshold, expected.track_threshold) == (
        model.threshold,
        model.track_threshold,
    )
    assert expected.metric.shape == (24, 24)
    for path in (folder, folder / "model.pt", tmp_path / "copy.pt"):
        assert_same_model(load_model(path), model)
    unfinished = embed(strangers, folder / "checkpoint.pt")
    np.testing.assert_array_equal(unfinished.embeddings, expected.embeddings)
    np.testing.assert_array_equal(unfinished.metric, expected.metric)
    assert unfinished.threshold is None


def test_saving_loses_no_file(trained, tmp_path):
    folder, _ = trained
    files = caffe_files(tmp_path, inputs(x=(1, 3, 4, 2)) + CLASSIFIER)
    converted = load_model(*files, mean=(0, 0, 0), until="fc")
    unfinished = load_model(folder / "checkpoint.pt")
    for model, path in [
        (converted, files[1]),
        (converted, folder / "model.pt"),
        (unfinished, folder / "checkpoint.pt"),
    ]:
        before = path.read_bytes()
        with pytest.raises(ValueError, match="would overwrite"):
            model.save(path)
        assert path.read_bytes() == before
    converted.save(tmp_path / "own.pt")
    own = load_model(tmp_path / "own.pt")
    own.threshold = -2.0
    own.save(tmp_path / "own.pt")
    assert load_model(tmp_path / "own.pt").threshold == -2


def test_format_1_still_opens():
    """The file is what this release wrote. Never write it again."""
    model = load_model(Path(__file__).with_name("format_1.pt"))
    image = (np.arange(32 * 16 * 3) % 251).astype(np.uint8).reshape(1, 32, 16, 3)
    file = embed(ImageSet(["ramp"], [1], pixels=image), model, device="cpu")
    np.testing.assert_allclose(file.embeddings[0], [-0.3381, 0.8004, -0.04926, 0.49257], atol=1e-4)
    assert file.metric.shape == (4, 4)
    assert file.threshold == pytest.approx(-0.12562, abs=1e-4)


def test_bad_checkpoints_are_named(trained, tmp_path):
    whole, path = (trained[0] / "model.pt").read_bytes(), tmp_path / "bad.pt"
    middle = len(whole) // 2
    cases = [
        (whole[:middle], "is damaged"),
        (whole[:middle] + bytes(256) + whole[middle + 256 :], "is damaged"),
        (checkpoints.encoded({"format": "other"}), "is not a checkpoint"),
        (checkpoints.encoded({"format_version": 3}), "has format version 3, which needs a newer"),
        (checkpoints.encoded(trained[1].contents() | {"head_dim": 3}), "cannot be loaded"),
    ]
    for content, message in cases:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"bad.pt {message}"):
            load_model(path)


def test_a_checkpoint_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "bad.pt").write_bytes(checkpoints.encoded({"weights": MakesFolder()}))
    with pytest.raises(ValueError, match="not a checkpoint"):
        load_model(tmp_path / "bad.pt")
    assert not (tmp_path / "made").exists()


def test_embedding_ignores_batching_and_leaves_the_model(trained, strangers, device):
    model = load_model(trained[0]).train()
    one = embed(strangers, model, batch_size=7, workers=3, device=device)
    other = embed(strangers, trained[1], workers=0, device="cpu")
    np.testing.assert_allclose(
        one.embeddings, other.embeddings, atol=1e-5 if device.type == "cpu" else 1e-2
    )
    np.testing.assert_allclose(np.linalg.norm(one.embeddings, axis=1), 1, atol=1e-5)
    assert model.training
    assert_same_model(model, trained[1])
    assert embed(strangers.subset([]), model).embeddings.shape == (0, 24)


@pytest.mark.parametrize("height", [1, 2, 4, 12])
def test_stripes(height):
    maps = torch.randn(2, 3, height, 5)
    expected = functional.adaptive_avg_pool2d(maps, (4, 1)).flatten(1)
    torch.testing.assert_close(pooled_stripes([maps]), expected)


@pytest.mark.parametrize(
    "name, options, width",
    [
        ("test_resnet", {"stages": (1, 2)}, 4 * (32 + 48)),
        ("test_convnext", {}, 4 * (24 + 32 + 48)),
        ("test_vit", {}, 64),
    ],
)
def test_timm_backbones(pair, tmp_path, name, options, width):
    pytest.importorskip("timm")
    settings = {"backbone": f"timm:{name}", "weights": "random", "size": (64, 32), **options}
    model = train(pair, tmp_path, **settings, **FEW)
    assert model.head.projection.weight.shape == (256, width)
    assert embed(pair, tmp_path).embeddings.shape == (4, 256)


def test_timm_weights_from_a_file(tmp_path):
    net = pytest.importorskip("timm").create_model("test_resnet")
    torch.save(net.state_dict(), tmp_path / "net.pth")
    model = initial_model(Settings(backbone="timm:test_resnet", weights=tmp_path / "net.pth"), None)
    assert torch.equal(model.backbone.net.layer2[0].conv1.weight, net.layer2[0].conv1.weight)
    for options, message in [
        ({"backbone": "timm:nonesuch"}, "no model named"),
        ({"backbone": "timm:test_resnet", "stages": (9,)}, "stages must be below 5"),
        ({"backbone": "timm:test_vit", "stages": (1,)}, "stages is for convolutional"),
    ]:
        with pytest.raises(ValueError, match=message):
            initial_model(Settings(**options, weights="random"), None)


@pytest.mark.parametrize(
    "backbone, frozen, dim, size",
    [("dgd", "conv3", 256, (144, 56)), ("vgg11", "fc7", 1000, (128, 64))],
)
def test_the_papers_backbones(pair, tmp_path, backbone, frozen, dim, size):
    model = train(pair, tmp_path, backbone=backbone, freeze=frozen, **FEW)
    assert (model.dim, model.preprocessing.size, model.preprocessing.bgr) == (dim, size, True)
    assert embed(pair, model).embeddings.shape == (4, dim)


@pytest.mark.parametrize("form", ["jstl_deploy", "jstl_deploy_inference"])
def test_dgds_own_files(shared, pair, tmp_path, form):
    folder = shared / "caffe/dgd" / form
    files = folder / "net.prototxt", unpacked(folder, tmp_path)
    expected = caffe.dgd_embedder(*files)(pair.pixels, order="rgb")
    load_model(*files).save(tmp_path / "model.pt")
    file = embed(pair, tmp_path / "model.pt", device="cpu")
    np.testing.assert_allclose(file.embeddings, expected, atol=1e-4 * expected.abs().max())
    assert file.metric == "euclidean"


@pytest.mark.parametrize("mean", ["values", "image", "grey"])
def test_any_caffe_model(pair, tmp_path, write_blob, mean):  # noqa: F811
    files = caffe_files(tmp_path, inputs(x=(1, 1 if mean == "grey" else 3, 12, 6)) + CLASSIFIER)
    given = {"values": [10, 50, 90], "grey": [70]}.get(mean)
    given = given or write_blob(tmp_path / "m.binaryproto", 99 * np.random.rand(1, 3, 16, 8))
    net = caffe.load(*files, until="fc", mean=given)
    expected = net(0.5 * net.preprocessing["x"](pair.pixels, order="rgb")).detach()
    typed = given if mean == "image" else ",".join(map(str, given))
    load_model(*files, until="fc", mean=typed, scale=0.5).save(tmp_path / "model.pt")
    options = {"backbone": files[0], "weights": files[1], "until": "fc", "mean": typed}
    tuned = train(pair, tmp_path / "run", **options, scale=0.5, **FEW, rate=0)
    for path in tmp_path.glob("*proto*"):
        path.unlink()
    found = embed(pair, tmp_path / "model.pt", device="cpu").embeddings
    np.testing.assert_allclose(found, expected, atol=1e-5 * expected.abs().max())
    found = embed(pair, tuned, device="cpu").embeddings
    np.testing.assert_allclose(found, functional.normalize(expected), atol=1e-5)


def test_a_caffe_model_is_not_guessed_at(tmp_path):
    files = caffe_files(tmp_path, inputs(x=(1, 3, 12, 6)) + CLASSIFIER)
    with pytest.raises(ValueError, match="name the layer that gives the features"):
        load_model(*files, mean=[0])
    with pytest.raises(ValueError, match="give mean"):
        load_model(*files, until="fc")
    with pytest.raises(ValueError, match="a prototxt and its weights"):
        load_model(files[0])


def test_a_prototxt_may_have_any_name(tmp_path):
    prototxt, weights = caffe_files(tmp_path, inputs(x=(1, 3, 12, 6)) + dense("x", "fc", 5))
    renamed = prototxt.rename(tmp_path / "test.pt")
    assert load_model(renamed, weights, mean=[0]).dim == 5
    assert initial_model(Settings(backbone=renamed, mean="0"), None).dim == 5


def test_embedding_follows_a_change_of_weights(pair, tmp_path):
    files = caffe_files(tmp_path, inputs(x=(1, 3, 12, 6)) + dense("x", "fc", 5))
    model = load_model(*files, mean=[0], scale=0.01)
    before = embed(pair, model, device="cpu").embeddings
    np.testing.assert_array_equal(embed(pair, model, device="cpu").embeddings, before)
    for weight in model.parameters():
        weight.data *= 2
    np.testing.assert_allclose(embed(pair, model, device="cpu").embeddings, 2 * before, rtol=1e-5)


def test_peaks_pools_the_last_stage_by_its_cubic_mean():
    maps = torch.tensor([0.0, 0, 0, 4]).expand(1, 1, 4, 4).clone().requires_grad_()
    plain = Backbone(torch.nn.Identity(), {})
    pooled = plain.varied(peaks=True)([maps, maps * torch.arange(4)[:, None]])
    assert pooled[0].tolist() == pytest.approx([1] * 4 + [0.01, 2.52, 5.04, 7.56], abs=0.001)
    assert torch.autograd.grad(pooled.sum(), maps)[0].isfinite().all()
    assert plain.spec == {}
