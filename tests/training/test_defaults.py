import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from reid_layers.core import devices
from reid_layers.data import ImageSet
from reid_layers.models import checkpoints, embed_crops, export_onnx
from reid_layers.training import Settings, load_model, train
from reid_layers.training.calibration import interval
from reid_layers.training.folder import check_same_run
from reid_layers.training.optimiser import default_rate
from reid_layers.training.start import initial_model
from reid_layers.training.upgrade import as_first_begun
from tests.models.test_default_model import cached, offline  # noqa: F401
from tests.training.people import TINY
from tests.training.test_resuming import DROPOUT_NET

# 0.1.1 wrote the checkpoint after two steps of four, and the model in a run that was not stopped.
OLD_RUN = Path(__file__).with_name("run_of_0_1_1")
OLD_SETTINGS = {"backbone": "net.prototxt", "mean": "99,99,99", "recipe": "classification"}
CPU = torch.device("cpu")


def test_the_default_is_a_pretrained_resnet_that_first_sees_smaller_images(
    cached,  # noqa: F811
    people,
    tmp_path,
):
    heights = []

    def note(module, inputs):
        if type(module).__name__ == "ResNet" and module.training:
            heights.append(inputs[0].shape[2])

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        few = people.subset(people.labels <= 2)
        model = train(few, tmp_path / "run", steps=10, rate=0, holdout=0)
    assert heights == [144] * 8 + [192] * 3  # the first look, and then the steps
    assert (model.dim, model.backbone.net.stages) == (256, [1, 2, 3])
    torch.testing.assert_close(
        dict(model.backbone.named_parameters()), dict(load_model().backbone.named_parameters())
    )


@pytest.mark.parametrize("mirror", [True, False])
def test_a_new_resnet_embeds_an_image_as_its_mirror_image(cached, people, tmp_path, mirror):  # noqa: F811
    few = people.subset(people.labels <= 3)
    train(few, tmp_path / "run", steps=1, holdout=0, mirror=mirror)
    model, crops = (
        load_model(tmp_path / "run"),
        np.random.randint(0, 256, (2, 192, 96, 3), np.uint8),
    )
    crops[1] = crops[0, :, ::-1]
    (fast,) = embed_crops(crops, model)
    np.testing.assert_allclose(fast, model(torch.from_numpy(crops)).detach(), atol=1e-4)
    assert np.allclose(*fast, atol=1e-4) == mirror
    assert export_onnx(model, tmp_path / "a.onnx").difference < 1e-3
    tuned = train(few, tmp_path / "b", start=tmp_path / "run", steps=0, holdout=0, mirror=False)
    assert not np.allclose(*next(embed_crops(crops, tuned)), atol=1e-4)


def test_a_site_too_small_gives_the_default_model_itself(cached, people, tmp_path):  # noqa: F811
    few = dataclasses.replace(people.subset(people.labels <= 3), labels=None)
    assert train(few, tmp_path).fingerprint == load_model().fingerprint


@pytest.mark.parametrize(("steps", "rate"), [(0, 0.02), (600, 0.02), (2400, 0.01), (10**6, 0.005)])
def test_a_longer_run_has_a_lower_rate(steps, rate):
    assert default_rate("adam", steps) == pytest.approx(rate)
    assert default_rate("sgd", steps) == 0.01


@pytest.mark.parametrize(
    "spelt_out",
    [{}, {"epochs": 30, "rate": 0.02, "size": (128, 64), "dropout": 0, "mirror": False}],
)
def test_a_run_of_0_2_0_goes_on_under_its_defaults(spelt_out):
    new = "mirror", "dropout", "fewest"
    before = {k: x for k, x in dataclasses.asdict(Settings(epochs=30)).items() if k not in new}
    saved = {"run": before | {"defaults": 2}, "training": {}}
    settings, identity = as_first_begun(Settings(**spelt_out), saved, CPU)
    check_same_run(saved, identity, Path("run"))
    assert settings == Settings(epochs=30, rate=0.02, dropout=0)
    with pytest.raises(ValueError, match=r"dropout was None, now 0\.3"):
        check_same_run(saved, as_first_begun(Settings(dropout=0.3), saved, CPU)[1], Path("run"))


def test_help_names_every_setting():
    for field in dataclasses.fields(Settings):
        assert field.name in train.__doc__ and f"{field.name}: " in Settings.__doc__


def test_caffes_options_still_mean_dgd():
    assert initial_model(Settings(until="fc7"), None).preprocessing.size == (144, 56)


def test_a_net_of_one_size_cannot_shrink(people, tmp_path):
    (net := tmp_path / "net.prototxt").write_text(DROPOUT_NET)
    with pytest.raises(ValueError, match="shrink needs a backbone that takes any size"):
        train(people, tmp_path / "run", backbone=net, mean="9,9,9", shrink=0.5, steps=2)


@pytest.mark.parametrize("has_it", [False, True])
def test_auto_is_bfloat16_where_the_processor_has_it(people, tmp_path, monkeypatch, has_it):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_it})
    for precision in ("auto", "bfloat16"):
        few = people.subset(people.labels <= 4)
        train(few, tmp_path / precision, **TINY, steps=1, holdout=0, precision=precision)
    logs = [(tmp_path / name / "log.csv").read_text() for name in ("auto", "bfloat16")]
    assert (logs[0] == logs[1]) == has_it
    assert devices.choose_dtype("auto", CPU) == torch.float32


@pytest.mark.parametrize("spelt_out", [{}, {"erase": 0, "shrink": 0, "precision": "float32"}])
def test_a_run_of_0_1_1_ends_as_it_would_have(tmp_path, spelt_out):
    pixels = np.random.RandomState(0).randint(0, 256, (24, 16, 8, 3), np.uint8)
    images = ImageSet(range(24), np.arange(24) % 2, np.arange(24) // 4, pixels=pixels)
    settings = {**OLD_SETTINGS, "steps": 4, "holdout": 0, "device": "cpu"}
    shutil.copy(OLD_RUN / "checkpoint.pt", tmp_path)
    with pytest.raises(ValueError, match=r"erase was 0\.0, now 0\.5"):
        train(images, tmp_path, **settings, erase=0.5)
    for _ in range(2):
        model = train(images, tmp_path, **settings, **spelt_out)
        torch.testing.assert_close(model.state_dict(), load_model(OLD_RUN).state_dict())


@pytest.mark.parametrize("backbone", [None, "dgd"])
def test_the_old_default_backbone_may_be_named(backbone):
    saved = checkpoints.decoded((OLD_RUN / "checkpoint.pt").read_bytes(), "")
    saved["run"]["backbone"] = None
    assert as_first_begun(Settings(backbone=backbone), saved, CPU)[1]["backbone"] is None


def test_the_interval_is_wilsons():
    from scipy.stats import binomtest

    for right, people in [(4, 4), (0, 9), (60, 75)]:
        expected = binomtest(right, people).proportion_ci(method="wilson")
        assert interval(right / people, people) == pytest.approx(expected, abs=1e-4)


def test_train_says_whom_it_uses_and_how_sure_its_score_is(people, tmp_path):
    said = []
    partly = dataclasses.replace(people, labels=np.where(people.labels > 2, people.labels, -1))
    model = train(partly, tmp_path, **TINY, steps=0, say=said.append)
    assert said[1] == (
        "Training on 34 people (204 images), and holding out 4 people (24 images); "
        "12 without a label left out"
    )
    score = model.validation["mean_ap"]
    assert (
        "mAP {:.1%} (95% interval {:.0%} to {:.0%})".format(score, *interval(score, 4)) in said[3]
    )
