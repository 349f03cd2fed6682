import contextlib
import ctypes
import functools
import inspect
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from reid_layers import functional
from reid_layers.cli.commands import info
from reid_layers.core import native


def on_gpu(index):
    return SimpleNamespace(is_cpu=False, is_cuda=True, device=torch.device("cuda", index))


@pytest.fixture
def two_gpus(monkeypatch, emulated_cuda):
    """The emulated kernels load on the first, and not on the second."""
    monkeypatch.setattr(native, "CUDA", native.Kernels(emulated_cuda, on_gpu=True))
    monkeypatch.setattr(native, "cuda_fault", functools.cache(native.cuda_fault.__wrapped__))
    monkeypatch.setattr(native, "_warn_once", functools.cache(native._warn_once.__wrapped__))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"card {index}")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (8 - index, 0))


@pytest.mark.usefixtures("two_gpus")
class TestProbingWithEmulatedKernels:
    def test_a_build_without_cuda_warns_once_and_says_how_to_rebuild(self, monkeypatch):
        monkeypatch.setattr(native, "CUDA", None)
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert [native.kernels_for(on_gpu(i)) for i in (0, 0, 1)] == [None] * 3
        assert len(caught) == 1 and "REID_LAYERS_CUDA=1 pip install ." in str(caught[0].message)

    def test_each_gpu_is_probed_once_and_a_failure_gives_its_cause(self):
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = [native.kernels_for(on_gpu(i)) for i in (0, 1, 0, 1)]
        assert found == [native.CUDA, None] * 2 and native.cuda_fault.cache_info().misses == 2
        (warning,) = caught
        assert "cuda:1 (card 1, capability 7.0): invalid device ordinal" in str(warning.message)

    def test_the_first_probe_may_come_while_compiling_a_whole_graph(self):
        first, second = on_gpu(0), on_gpu(1)

        @torch.compile(fullgraph=True, backend="eager")
        def add_routes(x):
            return (
                x + (native.kernels_for(first) is None) + 2 * (native.kernels_for(second) is None)
            )

        with pytest.warns(UserWarning, match="do not load on cuda:1"):
            assert add_routes(torch.zeros(())) == 2

    def test_info_runs_the_same_probe(self, monkeypatch):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        first, second = CliRunner().invoke(info.command).output.splitlines()[-2:]
        assert first.endswith("through native kernels")
        assert "through plain torch" in second and "invalid device ordinal" in second


def test_a_device_without_kernels_runs_the_reference(monkeypatch):
    similarity = torch.rand(3, 3, 5, 5, dtype=torch.float64)
    expected = functional.consistent_association(similarity)
    monkeypatch.setattr(native, "kernels_for", lambda _: None)
    torch.testing.assert_close(functional.consistent_association(similarity), expected)


@pytest.mark.parametrize(
    ("gains", "message"),
    [(torch.ones(2, 2).double(), "dtype"), (torch.ones(2, 4)[:, ::2], "contiguous")],
)
def test_kernels_refuse_what_they_would_misread(gains, message):
    with pytest.raises(ValueError, match=message):
        native.HOST.match_complete(
            gains=gains, cameras=2, effort=1.0, identities=torch.empty(2, dtype=torch.int64)
        )


def test_a_kernel_refuses_a_missing_or_unknown_keyword():
    with pytest.raises(TypeError, match="out"):
        native.HOST.symmetrize(matrix=torch.eye(2), scale=1.0)
    with pytest.raises(TypeError, match="size"):
        native.HOST.symmetrize(matrix=torch.eye(2), scale=1.0, out=torch.eye(2), size=2)


def test_each_stub_has_the_parameters_of_its_kernel():
    sources = (Path(__file__).parents[1] / "csrc").glob("*/**/*.*")
    code = re.sub("//.*", "", "".join(path.read_text() for path in sources))
    evidence = re.search(r"#define (REID_EVIDENCE_PARAMETERS)(.*)", code.replace("\\\n", ""))
    code = code.replace(*evidence.groups())
    names = set(re.findall(r"^REID_(?:CPU|CUDA)_KERNEL\((\w+)\);", code, re.MULTILINE))
    stubs = {name: x for name, x in vars(native.Kernels).items() if hasattr(x, "__wrapped__")}
    assert set(stubs) == names
    for name, stub in stubs.items():
        declared = [x for x in inspect.signature(stub).parameters if x not in ("self", "progress")]
        definitions = re.findall(rf"void {name}\(\s*const Context&[^,]*,([^)]*)\)", code)
        assert definitions, name
        for parameters in definitions:
            assert [x.split()[-1] for x in parameters.split(",")] == declared, name


def test_a_host_kernel_refuses_a_tensor_on_a_gpu():
    class OnGpu:
        """Host memory, which DLPack's description places on cuda:3."""

        def __dlpack__(self):
            capsule = np.eye(2, dtype=np.float32).__dlpack__()
            pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
                ("PyCapsule_GetPointer", ctypes.pythonapi)
            )
            (ctypes.c_int32 * 2).from_address(pointer_in(capsule, b"dltensor") + 8)[:] = 2, 3
            return capsule

    with pytest.raises(ValueError, match="a kernel on the CPU got out on cuda:3"):
        native.HOST.symmetrize(matrix=torch.eye(2), scale=1.0, out=OnGpu())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_cuda_kernel_refuses_a_tensor_on_the_host():
    with pytest.raises(ValueError, match="a kernel on cuda:0 got out on the CPU"):
        native.CUDA.symmetrize(matrix=torch.eye(2, device="cuda:0"), scale=1.0, out=torch.eye(2))
