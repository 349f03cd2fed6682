"""Converted Caffe nets, beside the same nets made of torch's own modules."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.harness import step
from benchmarks.shapes.case import Case
from reid_layers import caffe


def _in_plain_torch(net: caffe.Net) -> caffe.Net:
    plain = copy.deepcopy(net)
    for key, layer in plain.layers.items():
        if isinstance(layer, caffe.modules.BN):
            kind = nn.BatchNorm1d if key.startswith("fc") else nn.BatchNorm2d
            plain.layers[key] = kind(layer.channels)
    return plain.train(net.training)


def _multiplications(net: nn.Module, images: Tensor) -> float:
    from torch.utils.flop_counter import FlopCounterMode

    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        net(images)
    return counter.get_total_flops() / 2


def cases() -> Iterator[Case]:
    for name, stem in (("DGD", "cadl_dgd_deploy"), ("VGG11", "vgg11_triplet_deploy")):
        net = caffe.load(caffe.prototxt_path(stem))
        images = torch.randn(7, *net.input_shapes["data"][1:])
        plain, products = _in_plain_torch(net), _multiplications(net, images)
        peers = {"torch's modules": partial(torch.no_grad()(plain), images)}
        strided = images.contiguous(memory_format=torch.channels_last)
        ours = partial(net.for_inference(), strided)
        # Winograd's method needs a quarter of the multiplications.
        yield Case(f"{name} for inference, 7 images, strided", ours, peers, 0, products / 4)
        if name != "DGD":
            continue
        ours = partial(torch.no_grad()(net), images)
        yield Case(f"{name} in test mode, 7 images", ours, peers, 0, products / 4, None)
        steps = [
            step(lambda x, model=model: model(x).sum(), images, parameters=list(model.parameters()))
            for model in (net.train(), plain.train())
        ]
        work = f"{name}, forward plus backward, 7 images"
        yield Case(work, steps[0], {"torch's modules": steps[1]}, 0, 3 * products / 4, target=None)
