import threading

import numpy as np
import pytest
import torch

from reid_layers import caffe
from reid_layers.data import Augmentation, ImageLoader, ImageSet, Preprocessing
from reid_layers.data.loading import prefetched

PIXELS = np.random.default_rng(0).integers(1, 100, size=(6, 32, 16, 3), dtype=np.uint8)
IMAGES = ImageSet(range(6), [1] * 6, pixels=PIXELS)
SMALL = Preprocessing(size=(32, 16))


def test_normalising():
    result = SMALL.normalised(ImageLoader(IMAGES, SMALL).batch([4, 1]))
    expected = (PIXELS[[4, 1]] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    np.testing.assert_allclose(result.permute(0, 2, 3, 1), expected, atol=1e-6)
    with pytest.raises(ValueError, match="images must be uint8"):
        SMALL.normalised(result)


def test_it_can_equal_caffes():
    steps = Preprocessing((144, 56), (160, 64), (102, 102, 101), (1, 1, 1), True, antialias=False)
    result = steps.normalised(ImageLoader(IMAGES, steps).batch(range(6)))
    assert torch.equal(result, caffe.DGD_PREPROCESSING(PIXELS, order="rgb"))


def test_shrinking_does_not_alias():
    stripes = np.zeros((160, 80, 3), np.uint8)
    stripes[::2] = 200
    assert np.ptp(SMALL.resized(stripes)) <= 40


def test_augmentation_follows_the_seed_and_spares_the_cache():
    before = PIXELS.copy()
    loader = ImageLoader(IMAGES, SMALL, augmentation=Augmentation(erase=1), cache_bytes=10**6)
    first, other, again = (loader.batch(range(6), [seed]) for seed in (1, 2, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert (first[..., 0] == 123).flatten(1).any(1).all()
    np.testing.assert_array_equal(PIXELS, before)


def test_augmentation_draws_every_shift_and_mirror():
    padded = np.pad(PIXELS[0], [(1, 1), (1, 1), (0, 0)], "edge")
    crops = [padded[y : y + 32, x : x + 16] for y in range(3) for x in range(3)]
    batch = ImageLoader(IMAGES, SMALL, augmentation=Augmentation()).batch([0] * 300).numpy()
    assert {x.tobytes() for x in batch} == {x[:, ::s].tobytes() for x in crops for s in (1, -1)}


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_prefetching_keeps_order_and_passes_errors_on(workers):
    threads, results = threading.active_count(), []
    with pytest.raises(ZeroDivisionError):
        for result in prefetched(lambda n: 60 // n, range(-5, 10**9), workers):
            results.append(result)
    assert results == [-12, -15, -20, -30, -60]
    assert threading.active_count() == threads
