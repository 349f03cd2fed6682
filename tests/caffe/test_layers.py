"""The arithmetic that a direct mapping to torch gets wrong, against values worked out here."""

import itertools
import math

import numpy as np
import pytest
import torch

from reid_layers.caffe import modules
from tests.caffe.helpers import assert_close, inputs, layer, write_weights


def pooled_by_loops(x, method, kernel, stride, pad):
    def windows(size):
        count = math.ceil((size + 2 * pad - kernel) / stride) + 1
        count -= pad > 0 and (count - 1) * stride >= size + pad
        return [
            (i * stride - pad, min(i * stride - pad + kernel, size + pad)) for i in range(count)
        ]

    def pooled(top, bottom, left, right):
        values = x[max(top, 0) : bottom, max(left, 0) : right]
        if method == "MAX":
            return values.max(initial=np.finfo(np.float32).min)
        return values.sum() / ((bottom - top) * (right - left))

    return np.array(
        [[pooled(*row, *col) for col in windows(x.shape[1])] for row in windows(len(x))]
    )


@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_pooling_windows(load, method):
    x = torch.randn(1, 1, 10, 7) - 3
    for kernel, stride, pad in itertools.product((1, 2, 3, 5), (1, 2, 3), (0, 1, 2, 4)):
        if pad < kernel and (method == "MAX" or stride <= kernel):
            window = f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad}"
            net = load(
                inputs(x=x.shape) + layer("Pooling", options=f"pooling_param {{ {window} }}")
            )
            expected = pooled_by_loops(x[0, 0].numpy(), method, kernel, stride, pad)
            for form in (net, net.for_inference()):
                np.testing.assert_allclose(form(x)[0, 0], expected, rtol=1e-5, err_msg=window)


def test_pooling_rounds_down_on_request(load):
    options = "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }"
    net = load(inputs(x=(1, 1, 5, 5)) + layer("Pooling", options=options))
    assert net(torch.arange(25.0).view(1, 1, 5, 5)).flatten().tolist() == [6, 8, 16, 18]


def test_stochastic_pooling_draws_in_proportion():
    pool = modules.Pooling("stochastic", 2, stride=2)
    x = torch.tensor([[0.0, 1.0], [3.0, 0.0]]).expand(4000, 1, 2, 2)
    drawn = pool(x)
    assert set(drawn.flatten().tolist()) == {1, 3}
    assert (drawn == 3).float().mean() == pytest.approx(0.75, abs=0.03)
    assert pool.eval()(x[:1]).item() == pytest.approx(10 / 4)
    assert pool(torch.zeros(1, 1, 2, 2)).item() == 0


def test_lrn_within_a_channel_ignores_k(load):
    options = "lrn_param { norm_region: WITHIN_CHANNEL local_size: 3 k: 5 beta: 1 }"
    net = load(inputs(x=(1, 1, 1, 1)) + layer("LRN", options=options))
    assert net(torch.full((1, 1, 1, 1), 3.0)).item() == pytest.approx(3 / (1 + 9 / 9))


@pytest.mark.parametrize(("factor", "expected"), [(2.0, (7 - 1) / 2), (0.0, 7 / math.sqrt(1e-5))])
def test_batch_norm_divides_by_its_factor(load, tmp_path, factor, expected):
    weights = write_weights(tmp_path / "w", y=[[2.0], [8.0], [factor]])
    net = load(inputs(x=(1, 1)) + layer("BatchNorm"), weights)
    assert net(torch.tensor([[7.0]])).item() == pytest.approx(expected, rel=1e-5)


def test_fork_bn_averages_the_inverse_deviation(load):
    options = "bn_param { slope_filler { value: 2 } bias_filler { value: 1 } momentum: 0.75 }"
    net = load(inputs(x=(2, 1)) + layer("BN", options=options), phase="train")
    assert_close(net(torch.tensor([[1.0], [5.0]])), [[-1.0], [3.0]])
    mean, inverse_std = 0.25 * 3, 0.75 + 0.25 / 2
    assert_close(net.eval()(torch.tensor([[4.0]])), [[2 * (4 - mean) * inverse_std + 1]])
    assert net.multipliers == {"y.weight": (1, 0), "y.bias": (1, 0)}
    assert load(inputs(x=(2, 1)) + layer("BN")).layers["y"].weight.item() == 0


def test_frozen_bn_passes_gradient_to_its_input_only(load):
    options = "param { lr_mult: 1 } bn_param { slope_filler { value: 2 } frozen: true }"
    net = load(inputs(x=(2, 1)) + layer("BN", options=options), phase="train")
    x = torch.tensor([[1.0], [5.0]], requires_grad=True)
    net(x).sum().backward()
    assert x.grad.tolist() == [[2], [2]]
    assert [p.grad for p in net.parameters()] == [None, None]
    assert net.layers["y"].running_mean.item() == 0


def test_batch_norm_trains_on_a_single_value():
    for norm in (modules.BN(2), modules.BatchNorm(2)):
        assert_close(norm(torch.ones(1, 2)) + 1, torch.ones(1, 2))
        assert all(buffer.isfinite().all() for buffer in norm.buffers())


def test_guided_dropout():
    x, guidance = torch.ones(2, 4, 1, 2), torch.tensor([[1.0, -1, 0, 2], [-1, -1, -1, -1]])
    assert modules.GuidedDropout().eval()(x, guidance)[..., 0, 0].tolist() == [
        [2, 0, 0, 2],
        [0] * 4,
    ]
    random = modules.GuidedDropout(stochastic=True, scaler=2)
    chance = torch.sigmoid(2 * guidance[0])
    drawn = random(torch.ones(5000, 4), guidance[:1].expand(5000, 4))
    assert_close((drawn > 0).float().mean(0), chance, 0.03)
    assert drawn.max() == pytest.approx(4 / chance.sum().item())
    assert random.eval()(x, guidance) is x


@pytest.mark.parametrize(
    ("options", "divisor"),
    [("", 3), ("normalization: FULL", 4), ("normalize: false", 2), ("normalization: NONE", 1)],
)
def test_softmax_loss_divisors(load, options, divisor):
    loss = layer(
        "SoftmaxWithLoss", "x t", "loss p", f"loss_param {{ ignore_label: 255 {options} }}"
    )
    net = load(inputs(x=(2, 5, 2), t=(2, 2)) + loss)
    value, probabilities = net(torch.zeros(2, 5, 2), torch.tensor([[0, 255], [4, 1]]))
    assert value.item() == pytest.approx(3 * math.log(5) / divisor)
    assert_close(probabilities, torch.full((2, 5, 2), 0.2))


def test_a_label_out_of_range_is_an_error(load):
    net = load(inputs(x=(1, 3), t=(1,)) + layer("SoftmaxWithLoss", "x t", "loss"))
    for label in (3.0, -1.0):
        with pytest.raises(RuntimeError, match="in layer 'loss'"):
            net(torch.zeros(1, 3), torch.tensor([label]))


def test_contrastive_loss_of_identical_strangers_has_a_finite_gradient():
    a = torch.ones(1, 3, requires_grad=True)
    loss = modules.ContrastiveLoss(margin=2)(a, torch.ones(1, 3), torch.zeros(1))
    loss.backward()
    assert (loss.item(), a.grad.tolist()) == (2, [[0, 0, 0]])


def test_infogain_matrix_from_a_file(load, tmp_path, write_blob):
    write_blob(tmp_path / "h.binaryproto", np.array([[[[1, 2], [3, 4]]]]))
    options = 'infogain_loss_param { source: "elsewhere/h.binaryproto" }'
    net = load(inputs(x=(1, 2), t=(1,)) + layer("InfogainLoss", "x t", options=options))
    assert net(torch.zeros(1, 2), torch.ones(1)).item() == pytest.approx(7 * math.log(2))


def test_layers_added_after_caffe_1(load):
    clip = layer("Clip", options="clip_param { min: -1 max: 2 }")
    net = load(inputs(x=(1, 2)) + clip + layer("Swish", "y", "z", "swish_param { beta: 2 }"))
    assert_close(net(torch.tensor([[-5.0, 5]])), [[-1 / (1 + math.e**2), 2 / (1 + math.e**-4)]])


@pytest.mark.parametrize(
    ("filler", "mean", "std"),
    [
        ('type: "gaussian" mean: 1 std: 2', 1, 2),
        ('type: "gaussian" sparse: 50', 0, 0.5),
        ('type: "uniform" min: 2 max: 4', 3, 3**-0.5),
        ('type: "xavier"', 0, 400**-0.5),
        ('type: "xavier" variance_norm: AVERAGE', 0, 300**-0.5),
        ('type: "msra" variance_norm: FAN_OUT', 0, 100**-0.5),
        ('type: "positive_unitball"', 1 / 400, 3**-0.5 / 400),
    ],
)
def test_fillers(load, filler, mean, std):
    options = f"inner_product_param {{ num_output: 200 weight_filler {{ {filler} }} }}"
    dense = load(inputs(x=(1, 400)) + layer("InnerProduct", options=options)).layers["y"]
    assert dense.weight.mean().item() == pytest.approx(mean, abs=0.02 * std)
    assert dense.weight.std().item() == pytest.approx(std, rel=0.02)
    assert not dense.bias.any()
