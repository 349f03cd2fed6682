import numpy as np
import pytest
from PIL import Image

from reid_layers.data import images, read_image

PIXELS = np.random.default_rng(0).integers(256, size=(12, 8, 3), dtype=np.uint8)


@pytest.mark.parametrize("name", ["a.png", "B.PNG", "café 入口.bmp", "a.tiff"])
def test_reads_rgb(tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), PIXELS)


def test_other_modes_become_rgb(tmp_path):
    grey = PIXELS[..., 0]
    palette = Image.fromarray(PIXELS).quantize(16)
    cases = [
        (Image.fromarray(PIXELS).convert("RGBA"), PIXELS),
        (Image.fromarray(grey), np.dstack([grey] * 3)),
        (Image.fromarray(grey).convert("LA"), np.dstack([grey] * 3)),
        (Image.fromarray(grey.astype(np.uint16) * 257), np.dstack([grey] * 3)),
        (palette, np.asarray(palette.convert("RGB"))),
    ]
    for image, expected in cases:
        image.save(tmp_path / "a.png")
        np.testing.assert_array_equal(read_image(tmp_path / "a.png"), expected, image.mode)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").shape == (8, 12, 3)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("share", [0, 0.1, 0.9])
def test_a_truncated_image_is_named(tmp_path, suffix, share):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.tile(PIXELS, (8, 8, 1))).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cut.{suffix} is corrupt"):
        read_image(path)


def test_a_huge_file_is_refused(tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    monkeypatch.setattr(images, "MAX_FILE_BYTES", 10)
    with pytest.raises(ValueError, match="limit"):
        read_image(tmp_path / "a.png")
