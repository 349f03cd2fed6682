"""From videos and trackers' files to identities.

REID_TERRACE names a folder with the terrace's videos and their tracker's files, REID_OSNET the
MSMT17 OSNet x0.25's checkpoint, and REID_OSNET_ONNX an ONNX file of that net.
REID_FOOTAGE_PEOPLE sets the length of the drawn 1080p footage; the default gives each of two
cameras about two minutes.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from benchmarks.commands import run_command
from benchmarks.harness import SHARED, Row, duration, speedup, time_once, times
from reid_layers.data import EmbeddingsFile, load_footage
from reid_layers.data.footage.mot import read_mot, write_mot
from reid_layers.data.footage.rows import footage_rows
from reid_layers.data.footage.synthetic import draw_footage
from reid_layers.data.synthetic import draw_network
from reid_layers.evaluation import evaluate_tracks
from reid_layers.models import embed_crops, load_model
from reid_layers.pictures.report import save_report

TRUTH = SHARED / "footage" / "terrace" / "truth"
# One box in so many is timed in the peer, whose time is the same for each.
PEER_SAMPLE = 10


def _every_box_in_onnx_runtime(path: str, boxes: int) -> float:
    """Seconds for the net alone: no start-up, decoding, cropping or matching."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (first,) = session.get_inputs()
    size = first.shape[0] if isinstance(first.shape[0], int) else 16
    batch = {first.name: np.random.default_rng(0).standard_normal((size, 3, 256, 128), np.float32)}
    session.run(None, batch)
    return time_once(lambda: session.run(None, batch), boxes // size // PEER_SAMPLE) * boxes / size


def _terrace(scratch: Path) -> Iterator[Row]:
    footage, osnet, onnx = map(os.environ.get, ("REID_TERRACE", "REID_OSNET", "REID_OSNET_ONNX"))
    if not (footage and osnet and onnx and TRUTH.exists()):
        yield Row("Terrace", "needs REID_TERRACE, REID_OSNET, REID_OSNET_ONNX and ../shared")
        return
    boxes = sum(len(clip.boxes) for clip in load_footage(footage).clips)
    peer = {"every box in ONNX Runtime": _every_box_in_onnx_runtime(onnx, boxes)}
    for name, model, least in (
        ("the MSMT17 OSNet", ["--model", osnet], 72),
        ("an ONNX OSNet", ["--model", onnx], 72),
        ("no `--model`", [], 60),
    ):
        tracks = scratch / "tracks"
        cost = run_command(
            "match", footage, "-o", scratch / "o.csv", "--tracks-out", tracks, *model
        )
        scores = evaluate_tracks(tracks, TRUTH)
        measured = f"IDF1 {100 * scores.idf1:.1f}, HOTA {100 * scores.hota:.1f}"
        yield Row(f"Terrace, {name}", measured, f"IDF1 {least}", 100 * scores.idf1 >= least)
        yield speedup(f"The whole command, {name}", cost.seconds, peer, 2)


def _repeated(source: Path, folder: Path, count: int) -> Path:
    """Each camera's video as `count` clips. The boxes shake anew, so that no crop repeats."""
    random = np.random.default_rng(0)
    for video in source.glob("*.mp4"):
        for clip in range(count):
            boxes = read_mot(video.with_suffix(".txt"))
            boxes.boxes += random.normal(0, 3, boxes.boxes.shape)
            write_mot(folder / video.stem / f"{clip}.txt", boxes)
            (folder / video.stem / f"{clip}.mp4").hardlink_to(video)
    return folder


def _floor(folder: Path, model: str | None) -> float:
    """Seconds to decode every frame, and to embed as many crops as the command does."""
    footage, embedder = load_footage(folder), load_model(model)
    crops = [np.zeros((*embedder.preprocessing.size, 3), np.uint8)]
    list(embed_crops(crops, embedder))
    crops *= len(footage_rows(footage)[0].embedded)

    def work() -> None:
        for clip in footage.clips:
            with av.open(clip.recording.path) as container:
                container.streams.video[0].codec_context.thread_type = "AUTO"
                sum(1 for _ in container.decode(video=0))
        list(embed_crops(crops, embedder))

    return time_once(work)


def _full_hd(scratch: Path) -> Iterator[Row]:
    people, model = int(os.environ.get("REID_FOOTAGE_PEOPLE", 70)), os.environ.get("REID_OSNET")
    draw_footage(scratch / "drawn", people=people, cameras=2, size=(1920, 1080), rate=25)
    folders = [_repeated(scratch / "drawn", scratch / f"{count}x", count) for count in (1, 10)]
    options = ["-o", scratch / "o.csv", *(["--model", model] if model else [])]
    short, long = (run_command("match", folder, *options) for folder in folders)
    floor = _floor(folders[1], model)
    frames = sum(len(clip.recording) for clip in load_footage(folders[1]).clips)
    work = f"{frames:,} frames of 1080p"
    growth, excess = long.seconds / short.seconds, long.seconds / floor
    measured = f"{duration(long.seconds)}; a tenth of it {duration(short.seconds)}; {times(growth)}"
    yield Row(work, measured, "at most 10x", growth <= 10)
    measured = f"decoding plus the embeddings {duration(floor)}; {excess:.2f}x"
    yield Row(f"{work}, beside its floor", measured, "at most 1.5x", excess <= 1.5)
    yield Row(f"{work}, peak memory", f"{long.gigabytes:.2f} GB", "2 GB", long.gigabytes < 2)


def _report(scratch: Path) -> Row:
    rows, crops = np.arange(20_000), draw_network(50, 4).images
    file = EmbeddingsFile(np.ones((len(rows), 1)), rows % 4, spans=np.column_stack([rows, rows]))
    page, confidence = scratch / "report.html", np.random.default_rng(0).random(len(rows))
    seconds = time_once(
        lambda: save_report(
            page, file, rows // 4, lambda row: crops[row % len(crops)], confidence=confidence
        )
    )
    size = page.stat().st_size / 1e6
    return Row("A report of 5,000 identities, 20,000 tracks", f"{duration(seconds)}, {size:.0f} MB")


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        yield from _terrace(scratch)
        seconds = run_command("demo", "-o", scratch / "demo").seconds
        yield Row("`reid-layers demo`", duration(seconds), "30 s", seconds < 30)
        yield _report(scratch)
        yield from _full_hd(scratch)
