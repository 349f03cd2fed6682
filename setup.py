"""Builds the native module with CMake and Ninja. It needs pybind11, never torch."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

PORTABLE_ARCHITECTURES = "8.0;9.0+PTX"
NAMED_ARCHITECTURES = {
    "Pascal": "6.0;6.1+PTX",
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere": "8.0;8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0;12.0+PTX",
}


def find_nvcc() -> str | None:
    """The CUDA compiler to use. REID_LAYERS_CUDA=0 declines it, and =1 insists on it."""
    wanted = os.environ.get("REID_LAYERS_CUDA", "")
    if wanted not in ("", "0", "1"):
        sys.exit(f"REID_LAYERS_CUDA must be 0 or 1, got {wanted!r}")
    if wanted == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    places = [os.environ.get("CUDACXX"), home and f"{home}/bin/nvcc", "nvcc"]
    for place in [*places, "/usr/local/cuda/bin/nvcc"]:
        if place and (nvcc := shutil.which(place)):
            return nvcc
    if wanted == "1":
        sys.exit("REID_LAYERS_CUDA=1, but nvcc is neither on PATH nor under CUDA_HOME")
    return None


def visible_architectures(nvcc: str) -> str:
    """The compute capabilities of this machine's GPUs, if `nvcc` can build for them all."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        found = sorted(set(subprocess.check_output(query, text=True).split()))
        known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    except (OSError, subprocess.CalledProcessError):
        return ""
    if all(f"sm_{capability.replace('.', '')}" in known for capability in found):
        return ";".join(f"{capability}+PTX" for capability in found)
    return ""


def cmake_architectures(torch_style: str) -> str:
    """Turns "8.0 9.0+PTX" into "80-real;90"."""
    for name, numbers in NAMED_ARCHITECTURES.items():
        torch_style = torch_style.replace(name, numbers)
    architectures = []
    for entry in torch_style.replace(";", " ").split():
        parts = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)*", entry)
        if parts is None:
            sys.exit(f"TORCH_CUDA_ARCH_LIST must hold entries like 8.0 or 9.0+PTX, got {entry!r}")
        architectures.append(parts[1] + parts[2] + ("" if parts[3] else "-real"))
    return ";".join(architectures)


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        output = Path(self.get_ext_fullpath(ext.name)).resolve()
        options = {
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": output.parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        if nvcc := find_nvcc():
            listed = os.environ.get("TORCH_CUDA_ARCH_LIST") or visible_architectures(nvcc)
            options |= {
                "REID_CUDA": "ON",
                "CMAKE_CUDA_COMPILER": nvcc,
                "CMAKE_CUDA_ARCHITECTURES": cmake_architectures(listed or PORTABLE_ARCHITECTURES),
            }
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        # A cache from an earlier install names tools in a build environment that pip has removed.
        configure = ["cmake", "--fresh", "-G", "Ninja", "-S", "csrc", "-B", self.build_temp]
        try:
            subprocess.check_call([*configure, *definitions])
            subprocess.check_call(["cmake", "--build", self.build_temp])
        except subprocess.CalledProcessError:
            hint = " REID_LAYERS_CUDA=0 builds without the CUDA kernels." if nvcc else ""
            sys.exit(f"The native module did not build; it needs a C++17 compiler.{hint}")


if __name__ == "__main__":
    setup(
        packages=[*find_packages(include=["reid_layers*"]), "reid_layers.prototxt"],
        package_dir={"reid_layers.prototxt": "prototxt"},
        package_data={"": ["py.typed", "*.prototxt", "*.proto", "*.txt"]},
        # At the top level, so that a checkout, which hides the installed package, still finds it.
        ext_modules=[Extension("_reid_layers_native", sources=[])],
        cmdclass={"build_ext": CMakeBuild},
    )
