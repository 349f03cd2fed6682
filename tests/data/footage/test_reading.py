from pathlib import Path

import numpy as np
import pytest

from reid_layers.data import load_footage
from reid_layers.data.footage.reading import is_footage
from reid_layers.data.footage.rows import footage_rows
from reid_layers.data.footage.tracker_files import read_tracks
from tests.clips import (
    COUNT,
    assert_boxes_show_red,
    box,
    frame_folder,
    mot,
    supervision,
    ultralytics,
    video,
    write,
)

MIDDLE = range(6, 26)
WRITERS = {
    "MOT": lambda: mot("f/a.txt", MIDDLE),
    "ByteTrack's demo": lambda: mot("f/a.txt", range(1, 26), first=0),
    "from 0, with nobody at first": lambda: mot("f/a.txt", MIDDLE, first=0),
    "from 1, where 0 is usual": lambda: supervision("f/a.csv", MIDDLE, first=1),
    "boxmot": lambda: mot("f/a.txt", MIDDLE, ending="0.9,0,3"),
    "MOT named .csv": lambda: mot("f/a.csv", MIDDLE),
    "in tracks/": lambda: mot("f/tracks/a.txt", MIDDLE),
    "Ultralytics": lambda: ultralytics("f/labels/a_{}.txt", MIDDLE),
    "no confidences": lambda: ultralytics("f/labels/a_{}.txt", MIDDLE, "7"),
    "poses": lambda: ultralytics("f/labels/a_{}.txt", MIDDLE, shape="pose"),
    "polygons": lambda: ultralytics("f/a/labels/a_{}.txt", MIDDLE, shape="polygon"),
    "bare polygons": lambda: ultralytics("f/labels/a_{}.txt", MIDDLE, "7", shape="polygon"),
    "supervision's CSV": lambda: supervision("f/a.csv", MIDDLE),
    "confirmed late": lambda: supervision("f/a.csv", range(2, 26)),
    "supervision's JSON": lambda: supervision("f/a.json", MIDDLE),
    "a loop from 1": lambda: supervision("f/a.json", range(1, 26), "frame_number", first=1),
    "to the last frame": lambda: supervision("f/a.csv", range(6, COUNT + 1), first=1),
    "a list": lambda: write(
        "f/a.csv",
        "Frame;ID;x;y;w;h\n" + "".join(f"{f};7;{';'.join(map(str, box(f)))}\n" for f in MIDDLE),
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_puts_its_boxes_on_their_frames(writer):
    video("f/a.mp4")
    WRITERS[writer]()
    assert is_footage("f")
    assert_boxes_show_red(load_footage("f"))


def test_a_file_that_hides_its_first_frame_follows_the_others_or_the_option():
    for name in "ab":
        video(f"f/{name}.mp4")
    mot("f/a.txt", first=0)
    mot("f/b.txt", range(6, 10), first=0)  # too few for the pictures to tell
    assert_boxes_show_red(footage := load_footage("f"))
    assert "2 clips with MOT text, whose frames count from 0" in footage.describe()
    assert_boxes_show_red(load_footage("f/b.mp4", first_frame=0))
    mot("f/b.txt", first=1)
    assert_boxes_show_red(load_footage("f"))


def test_ultralytics_stride_is_not_passed_over():
    video("f/a.mp4")
    ultralytics("run/labels/a_{}.txt", range(1, 11), step=3)
    with pytest.raises(ValueError, match="--frame-step 3"):
        load_footage("f", tracks="run")
    assert_boxes_show_red(load_footage("f", tracks="run", frame_step=3))


def test_a_stride_shows_though_nobody_is_in_the_last_frames():
    video("f/a.mp4", 240)
    ultralytics("f/labels/a_{}.txt", range(100, 111), step=2)
    with pytest.raises(ValueError, match=r"frame 110 of the 240 .* --frame-step N"):
        load_footage("f")
    assert_boxes_show_red(load_footage("f", frame_step=2))
    video("f/b.mp4")
    ultralytics("f/labels/b_{}.txt", MIDDLE)
    assert load_footage("f").clips[0].boxes.frames.max() == 110


def test_a_lone_videos_tracks_may_have_any_name():
    video("f/a.mp4")
    mot("runs/2024_03_31.txt")
    assert_boxes_show_red(load_footage("f/a.mp4", tracks="runs/2024_03_31.txt"))
    video("f/b.mp4")
    with pytest.raises(ValueError, match="could belong to"):
        load_footage("f", tracks="runs/2024_03_31.txt")


def test_corners_are_not_taken_for_sizes():
    video("f/a.mp4")
    lines = "".join(f"{f},7,{x},{y},{x + w},{y + h}\n" for f in MIDDLE for x, y, w, h in [box(f)])
    write("f/a.txt", lines)
    with pytest.raises(ValueError, match=r"a\.txt seem to be two corners"):
        load_footage("f")
    write("f/a.txt", "frame,track,x1,y1,x2,y2\n" + lines)
    assert_boxes_show_red(load_footage("f"))


@pytest.mark.parametrize("gap", ["", "None", "nan", "NA"])
def test_a_box_may_have_no_score(gap):
    write("a.csv", f"frame,track,x,y,w,h,score\n1,7,8,8,20,40,{gap}\n2,7,8,8,20,40,0.5\n")
    np.testing.assert_array_equal(read_tracks(Path("a.csv"), (99, 99)).boxes.scores, [np.nan, 0.5])


def test_labels_of_videos_whose_names_begin_alike():
    for name, frames in (("cam", range(1, 20)), ("cam_1", MIDDLE)):
        video(f"f/videos/{name}.mp4")
        ultralytics(f"f/labels/{name}_{{}}.txt", frames)
    clips = load_footage("f").clips
    assert [(clip.camera, len(clip.boxes)) for clip in clips] == [("cam", 19), ("cam_1", 20)]


def test_folders_of_frames():
    frame_folder("f/plain")
    mot("f/plain.txt")
    frame_folder("f/sequence/img1")
    write("f/sequence/seqinfo.ini", f"[Sequence]\nimDir=img1\nframeRate=5\nseqLength={COUNT}\n")
    mot("f/sequence/gt/gt.txt", ending="1,1,0.8")
    frame_folder("f/yolo/images")
    ultralytics("f/yolo/labels/{}.txt", MIDDLE)
    frame_folder("f/thinned", range(3, COUNT, 3))
    mot("f/thinned.txt", range(3, COUNT, 3))
    assert_boxes_show_red(footage := load_footage("f", fps=10))
    rates = {clip.camera: clip.recording.rate for clip in footage.clips}
    assert rates == {"plain": 10, "sequence": 5, "thinned": 10, "yolo": 10}
    assert_boxes_show_red(load_footage("f/sequence"))
    Path("f/sequence/img1/9.png").unlink()
    with pytest.raises(ValueError, match=r"sequence has 29 frames, but seqinfo\.ini says 30"):
        load_footage("f")


def test_tracks_without_their_video_are_not_passed_over_in_silence():
    video("f/a.mp4")
    mot("f/a.txt")
    mot("f/b.txt")
    write("f/notes.txt", "Monday")
    with pytest.warns(UserWarning, match=r"b\.txt, which has no video") as caught:
        load_footage("f")
    assert len(caught) == 1
    Path("f/a.mp4").unlink()
    assert is_footage("f")
    with pytest.raises(ValueError, match="f holds no images or videos"):
        load_footage("f")


def test_a_folder_named_frames_is_no_camera():
    for name in "ab":
        frame_folder(f"f/frames/{name}", range(1, 4))
        mot(f"f/tracks/{name}.txt", range(1, 4))
    assert is_footage("f") and [clip.camera for clip in load_footage("f").clips] == ["a", "b"]


def test_folders_of_crops_are_not_footage():
    frame_folder("crops/cam1/4", [1])
    frame_folder("crops/cam2", [1])
    write("crops/readme.txt", "notes")
    write("list.csv", "path,camera,video\ncrops/cam2/1.png,2,cam2.mp4\n")
    assert not is_footage("crops") and not is_footage("list.csv")


@pytest.mark.parametrize(
    ("names", "starts"),
    [
        (["clip2", "clip10"], [0, 3]),
        (["2024-03-31_14-05-09", "20240331T140609"], [1711893909, 1711893969]),
    ],
)
def test_a_cameras_clips_share_a_clock_but_no_tracks(names, starts):
    for name in names:
        video(f"f/door/{name}.mp4")
        mot(f"f/door/{name}.txt")
    footage = load_footage("f")
    assert [clip.name for clip in footage.clips] == [f"door/{name}" for name in names]
    np.testing.assert_allclose([clip.start for clip in footage.clips], starts, atol=1e-3)
    columns = footage_rows(footage)[1]
    assert set(columns["cameras"]) == {"door"} and len(set(columns["tracks"])) == 2


def test_a_list_names_videos_cameras_and_starts():
    lines = ["path,camera,frame,time,track,x,y,w,h"]
    for name, minute in (("a/clip", 5), ("b/clip", 2)):
        video(f"f/{name}.mp4")
        for f in MIDDLE:
            time = f"00:{minute:02}:{(f - 1) / 10:04.1f}"
            lines.append(f"{name}.mp4,door,{f},{time},7,{','.join(map(str, box(f)))}")
    write("f/list.csv", "\n".join(lines))
    assert is_footage("f/list.csv")
    assert_boxes_show_red(footage := load_footage("f/list.csv"))
    assert [(c.camera, round(c.start)) for c in footage.clips] == [("door", 300), ("door", 120)]
    assert [clip.name for clip in footage.clips] == ["a/clip", "b/clip"]


def test_a_camera_that_sees_only_bicycles_has_no_people():
    for name, kind in (("a", 0), ("b", 1)):
        video(f"f/{name}.mp4")
        mot(f"f/{name}.txt", ending=f"0.9,{kind},3")
    footage = load_footage("f")
    assert [len(clip.boxes) for clip in footage.clips] == [COUNT, 0]
    assert "people are class 0; 30 other boxes are left out" in footage.describe()
    assert [len(clip.boxes) for clip in load_footage("f", person_classes=[1]).clips] == [0, COUNT]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b.txt", "", r"a\.mp4 has no tracks"),
        ("a.txt", "31,1,5,5,20,40", r"a\.txt has a box in frame 31.*a\.mp4 has only 30"),
        ("a.txt", "0,1,5,5,20,40\n30,1,5,5,20,40", "frame 30, counting from 0"),
        ("a.txt", "3,-1,5,5,20,40", "no track numbers"),
        ("labels/a_3.txt", "0 0.5 0.5 0.2 0.4 0.87", "no track numbers"),
        ("labels/a_3.txt", "0 50 50 20 40 7", r"line 1 of f/labels/a_3\.txt needs its box as"),
        ("labels/a_3.txt", "1e30 0.5 0.5 0.2 0.4 7", "line 1 .* a whole number as its class"),
        ("a.txt", "3,1,5,5,20,40\n3,1,5,5,20,40", "track 1 twice in frame 3"),
        ("a.txt", "3,1,900,500,20,40", "160 x 96"),
        ("a.txt", "3,1,0.2,0.2,0.1,0.4", "must be in pixels"),
        ("a.txt", "3,1,5,5,20,40,0.9,2,0", "only the classes 2"),
        ("a.csv", "x_min,y_min,x_max,y_max,tracker_id\n1,1,9,9,1", "which frame"),
        ("a.json", '[{"x_min": 1', r"a\.json is truncated"),
        ("a.json", '{"boxes": []}', "must list boxes"),
    ],
)
def test_tracks_that_do_not_fit_are_named(name, text, message):
    video("f/a.mp4")
    write(f"f/{name}", text)
    with pytest.raises(ValueError, match=message):
        load_footage("f")


def test_the_real_writers_files_agree(shared):
    folder, size = shared / "footage", (360, 288)
    labels = {int(p.stem.split("_")[1]): p for p in folder.glob("formats/ultralytics/labels/*")}
    one = read_tracks(labels, size)
    other = read_tracks(folder / "formats/supervision/terrace1-c0.csv", size)
    counted = [(own.boxes.frames + 1 - own.first_frame).tolist() for own in (one, other)]
    assert counted[0] == counted[1] == np.repeat(range(300, 330), 2).tolist()
    np.testing.assert_allclose(one.boxes.scores, other.boxes.scores, atol=1e-5)
    # One tracker smooths the widths, and the other does not.
    centres = [own.boxes.boxes[:, :2] + own.boxes.boxes[:, 2:] / 2 for own in (one, other)]
    np.testing.assert_allclose(*centres, atol=2)
