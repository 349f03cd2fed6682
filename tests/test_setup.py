"""What setup.py builds, given stand-ins for nvidia-smi and nvcc."""

import pytest

import setup


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def script(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    def make(gpus="", driver="580.65.06", nvcc=False, choice=""):
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("REID_LAYERS_CUDA", choice)
        if gpus:
            answers = rf"*compute_cap) printf '%s\n' {gpus};; *) echo {driver};;"
            script("nvidia-smi", f"case $1 in {answers} esac")
        found = script("nvcc", "echo sm_75 sm_80 sm_86 sm_100 sm_90") if nvcc else None
        monkeypatch.setattr(setup, "system_nvcc", lambda: found)
        return found

    return make


@pytest.mark.parametrize(
    ("options", "takes_wheels"),
    [
        ({"gpus": "8.6"}, True),
        ({"gpus": "6.1 7.5", "driver": "595.45"}, True),
        ({"choice": "1"}, True),
        ({}, False),
        ({"gpus": "[N/A]"}, False),
        ({"gpus": "8.6", "driver": "575.57.08"}, False),
        ({"gpus": "7.0"}, False),
        ({"gpus": "8.6", "nvcc": True}, False),
        ({"gpus": "8.6", "choice": "0"}, False),
    ],
)
def test_the_nvcc_wheels_are_taken_only_where_they_help(machine, options, takes_wheels):
    machine(**options)
    assert setup.build_requirements() == (setup.NVCC_WHEELS if takes_wheels else [])


def test_an_old_driver_is_named(machine, capsys):
    machine("8.6", driver="550.54.14")
    assert setup.find_nvcc() is None
    assert "needs driver 580, not 550.54.14" in capsys.readouterr().err
    machine("8.6", driver="550.54.14", choice="1")
    with pytest.raises(SystemExit, match="needs driver 580"):
        setup.find_nvcc()


@pytest.mark.parametrize(
    ("gpus", "built", "unserved"),
    [
        ("", "75-real;80-real;90", None),
        ("10.0 8.6 8.6", "86;100", None),
        ("12.0", "100", "sm_120"),
        ("6.1 8.0", "80", "sm_61"),
        ("7.0", "75-real;80-real;90", "sm_70"),
    ],
)
def test_a_gpu_that_nvcc_cannot_target_is_named(machine, capsys, gpus, built, unserved):
    listed = setup.default_architectures(machine(gpus, nvcc=True))
    assert setup.cmake_architectures(listed) == built
    said = capsys.readouterr().err
    assert f"cannot target the visible GPU, {unserved}" in said if unserved else not said


def test_insisting_on_cuda_fails_for_a_gpu_that_would_get_none(machine):
    with pytest.raises(SystemExit, match="cannot target the visible GPU, sm_61"):
        setup.default_architectures(machine("6.1", nvcc=True, choice="1"))


def test_torchs_architecture_list_is_understood():
    assert setup.cmake_architectures("8.0 9.0a;12.0+PTX") == "80-real;90a-real;120"
    assert setup.cmake_architectures("Ampere") == "80-real;86"


def test_every_data_file_is_installed(pytestconfig):
    """The other tests import the checkout, which has them all."""
    files = [x for x in (pytestconfig.rootpath / "reid_layers").rglob("[!.]*") if x.is_file()]
    data = [x for x in files if x.suffix not in (".py", ".pyc")]
    assert data
    assert [x for x in data if not any(map(x.match, setup.DATA_FILES))] == []
