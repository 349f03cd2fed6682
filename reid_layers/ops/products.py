"""Matrix products by torch's fastest route, at the inputs' precision even under autocast."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d

# Below this many multiplications, setting up a convolution costs more than it saves.
_LARGE = 1 << 23
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def dot_rows(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias, contiguous. It is for tensors that need no gradient."""
    large = left.numel() * len(right) >= _LARGE
    if not (large and _HAS_ONEDNN and left.is_cpu and left.dtype == torch.float32):
        products = torch.mm(left, right.T, out=left.new_empty(len(left), len(right)))
        return products if bias is None else products.add_(bias)
    # As a 1 x 1 convolution the product runs in oneDNN, which on AMD is far faster than MKL.
    with torch.autocast("cpu", enabled=False):
        pixels = conv2d(left[None, None].permute(0, 3, 1, 2), right[:, :, None, None], bias)
    return pixels[0, :, 0].T.contiguous()
