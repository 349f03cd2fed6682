import csv
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from benchmarks.networks import random_network
from reid_layers import MahalanobisMetric, calibrate_threshold, match
from reid_layers.cli.main import main


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def arrays():
    network = random_network(3, 20, 32, noise=0.3, visibility=0.8)
    return {name: values.numpy() for name, values in network._asdict().items()}


def invoke(arguments, code=0):
    result = CliRunner().invoke(main, arguments.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def column(name):
    with open("out.csv", newline="", encoding="utf-8-sig") as file:
        return [row[name] for row in csv.DictReader(file)]


def test_the_command_equals_the_function_and_reports_f1(arrays):
    np.savez("in.npz", **arrays)
    output = invoke("match in.npz -o out.csv --threshold 0.7 --progress")
    expected = match(arrays["embeddings"], arrays["cameras"], threshold=0.7)
    assert column("identity") == list(map(str, expected.identities))
    assert "F1 100.0%" in output and "matching 100%" in output
    assert "\n0 same-camera pairs above" in output


def test_the_files_metric_and_thresholds_serve_when_asked_for(arrays):
    stored = "match in.npz --stored-threshold"
    matrix = np.diag(np.linspace(0.5, 2, 32))
    np.savez("in.npz", **arrays, metric=matrix, threshold=-0.7, track_threshold=-0.4)
    assert "threshold -0.7" in invoke("match in.npz -o out.csv --stored-threshold")
    metric = MahalanobisMetric.from_matrix(matrix)
    expected = match(arrays["embeddings"], arrays["cameras"], threshold=-0.7, metric=metric)
    assert column("identity") == list(map(str, expected.identities))
    assert "no threshold for single images" in invoke(f"{stored} --metric cosine", 1)
    tracks = arrays["labels"] // 2
    np.savez("in.npz", **arrays, tracks=tracks, threshold=0.7, track_threshold=0.8)
    assert "threshold 0.8" in invoke(stored)
    np.savez("in.npz", **arrays, tracks=tracks, threshold=0.7)
    assert "no threshold for tracks" in invoke(stored, 1)


def test_calibration_and_ignored_labels(arrays):
    np.savez("known.npz", **arrays)
    np.savez("in.npz", **arrays | {"labels": np.where(arrays["labels"] < 5, 0, arrays["labels"])})
    assert "F1 100.0%" not in invoke("match in.npz --calibrate known.npz")
    assert "F1 100.0%" in invoke("match in.npz --calibrate known.npz --ignore-label 0")


def test_calibration_sees_spans_if_the_matched_rows_have_them(arrays):
    times = np.arange(len(arrays["labels"]))
    timed = arrays | {"cameras": times % 2, "spans": np.column_stack([times, times])}
    np.savez("in.npz", **timed)
    assert f"threshold {calibrate_threshold(**timed):.4g}" in invoke(
        "match in.npz --calibrate in.npz"
    )


def test_split_tracks_are_counted_until_spans_join_them():
    arrays = {"embeddings": np.ones((3, 2)), "cameras": [0, 0, 0]}
    np.savez("in.npz", **arrays)
    assert "3 same-camera pairs above" in invoke("match in.npz --threshold 0.5")
    np.savez("in.npz", **arrays, spans=[[0, 1], [2, 3], [4, 5]])
    assert "\n1 identity" in invoke("match in.npz --threshold 0.5")


def test_names_stay_text_and_no_rows_give_a_header():
    cameras, paths = ["=1+1", "Straße, Süd"], ["@a.png", 'b "c"\nd.png']
    np.savez("in.npz", embeddings=np.eye(2), cameras=cameras, paths=paths, labels=[-1, 4])
    invoke("match in.npz -o out.csv --complete")
    assert column("camera") == ["'=1+1", cameras[1]] and column("path") == ["'@a.png", paths[1]]
    assert column("label") == ["-1", "4"]
    np.savez("in.npz", embeddings=np.empty((0, 2)), cameras=[], labels=[])
    assert "0 identities" in invoke("match in.npz -o out.csv --threshold 0")
    assert column("identity") == []


def test_rows_with_frames_and_boxes_give_mot_files(tmp_path):
    rows = {"embeddings": np.ones((2, 2)), "frames": [0, 4], "boxes": [[1, 2, 3, 4]] * 2}
    np.savez("in.npz", **rows, cameras=["door", "hall"])
    invoke("match in.npz --threshold 0.5 --tracks-out tracks -o out.csv")
    assert (tmp_path / "tracks/hall.txt").read_text() == "5,0,1,2,3,4,1,-1,-1,-1\n"
    assert column("frame") == ["0", "4"] and column("height") == ["4.0"] * 2
    np.savez("in.npz", **rows, cameras=["door", "../hall"])
    assert "cannot name a file" in invoke("match in.npz --threshold 0.5 --tracks-out tracks", 1)


def test_the_sheet_shows_the_files_images(tmp_path):
    Image.new("RGB", (8, 16), (1, 200, 3)).save("a.png")
    np.savez("in.npz", embeddings=np.ones((2, 2)), cameras=[1, 2], paths=["a.png"] * 2)
    invoke("match in.npz --complete --sheet who.png")
    assert (np.array(Image.open("who.png")) == (1, 200, 3)).all(2).sum() == 2 * 64 * 128


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.npz -o out.csv --stored-threshold", "comes with no threshold"),
        ("in.npz -o out.csv --threshold 0 --complete", "only one of"),
        ("in.npz -o out.csv --threshold 0 --forbid 0 1", "need the site to be learnt"),
        ("in.npz -o out.csv --forbid 0 door", "pairs of the cameras [0, 1, 2], got (0, 'door')"),
        ("in.npz -o out.csv --travel 0 1 5 9", "needs spans"),
        ("in.npz -o out.csv --tracks-out tracks", "needs footage"),
        ("in.npz -o out.csv --model run", "takes no model"),
        ("in.npz -o out.csv --fps 5", "fps does not apply"),
        ("in.npz -o out.csv --complete", "complete=True needs as many"),
        ("in.npz -o out.csv --threshold nan", "threshold must be"),
        ("in.npz -o in.npz --threshold 0", "would overwrite an input"),
        ("in.npz -o out.csv --threshold 0 --sheet who.png", "with paths"),
        ("cut.npz -o out.csv --threshold 0", "cut.npz is truncated"),
        (". -o out.csv --threshold 0", "holds no images"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(arrays, tmp_path, arguments, message):
    np.savez("in.npz", **arrays)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "in.npz").read_bytes()[:-99])
    (tmp_path / "out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    output = invoke(f"match {arguments}", 1)
    assert message in output.splitlines()[-1] and output.splitlines()[-1].startswith("Error: ")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_info_names_the_kernels_and_the_device():
    assert all(fact in invoke("info") for fact in ("CPU kernels:", "CUDA kernels:", "device:"))


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from reid_layers.cli.main import main; main(['-h'], standalone_mode=False)", ["torch"]),
        ("from reid_layers import *", ["scipy", "cv2", "matplotlib", "torch._dynamo"]),
    ],
)
def test_slow_modules_load_only_when_needed(code, absent, pytestconfig):
    check = f"{code}; import sys; assert not {set(absent)} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=pytestconfig.rootpath).returncode == 0
