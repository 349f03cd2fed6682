"""Builds the native module with CMake and Ninja. It needs pybind11, never torch."""

import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

NOT_BUILT = "The native module did not build; it needs a C++17 compiler."
PORTABLE_ARCHITECTURES = "7.5;8.0;9.0+PTX"
NAMED_ARCHITECTURES = {
    "Pascal": "6.0;6.1+PTX",
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere": "8.0;8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0;12.0+PTX",
}
# NVIDIA's compiler as wheels. They do not pin one another, and must be of one release.
NVCC_WHEELS = [
    f"nvidia-{name}==13.0.*"
    for name in ("cuda-nvcc", "cuda-runtime", "cuda-crt", "cuda-cccl", "nvvm")
]
# What CUDA 13 needs.
WHEELS_LEAST_DRIVER = 580
WHEELS_LEAST_CAPABILITY = 75


def cuda_choice() -> str:
    """REID_LAYERS_CUDA=0 declines the CUDA kernels, and =1 insists on them."""
    choice = os.environ.get("REID_LAYERS_CUDA", "")
    if choice not in ("", "0", "1"):
        sys.exit(f"REID_LAYERS_CUDA must be 0 or 1, got {choice!r}")
    return choice


def fall_short(problem: str, instead: str) -> None:
    """Ends a build that insists on CUDA. Any other says what it does instead."""
    if cuda_choice() == "1":
        sys.exit(f"REID_LAYERS_CUDA=1, but {problem}.")
    print(f"WARNING: {problem}, so {instead}.", file=sys.stderr)


def ask_gpus(field: str) -> list[str]:
    """A dotted number for each visible GPU."""
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.check_output(query, text=True)
    except (OSError, subprocess.CalledProcessError):
        return []
    return re.findall(r"^\d+(?:\.\d+)+", answer, re.MULTILINE)


def visible_capabilities() -> list[int]:
    """Such as 86 for 8.6."""
    return sorted({int(found.replace(".", "")) for found in ask_gpus("compute_cap")})


def system_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    places = [os.environ.get("CUDACXX"), home and f"{home}/bin/nvcc", "nvcc"]
    for place in [*places, "/usr/local/cuda/bin/nvcc"]:
        if place and (nvcc := shutil.which(place)):
            return nvcc
    return None


def why_wheels_do_not_suit() -> str | None:
    drivers, capabilities = ask_gpus("driver_version"), visible_capabilities()
    if drivers and int(drivers[0].partition(".")[0]) < WHEELS_LEAST_DRIVER:
        return f"NVIDIA's nvcc wheel needs driver {WHEELS_LEAST_DRIVER}, not {drivers[0]}"
    if capabilities and capabilities[-1] < WHEELS_LEAST_CAPABILITY:
        return f"NVIDIA's nvcc wheel cannot target sm_{capabilities[-1]}"
    return None


def build_requirements() -> list[str]:
    """The nvcc wheels, where the kernels are wanted and the machine has no nvcc of its own."""
    wanted = cuda_choice() == "1" or (cuda_choice() == "" and visible_capabilities())
    return NVCC_WHEELS if wanted and not system_nvcc() and not why_wheels_do_not_suit() else []


def wheel_nvcc() -> str | None:
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((str(file.locate()) for file in files if file.name == "nvcc"), None)


def find_nvcc() -> str | None:
    if cuda_choice() == "0":
        return None
    nvcc = system_nvcc() or (wheel_nvcc() if build_requirements() else None)
    if nvcc is None and (cuda_choice() == "1" or visible_capabilities()):
        cause = why_wheels_do_not_suit() or "this build was not given NVIDIA's nvcc wheel"
        problem = f"nvcc is neither on PATH nor under CUDA_HOME, and {cause}"
        fall_short(problem, "the CUDA kernels are left out")
    return nvcc


def default_architectures(nvcc: str) -> str:
    """Those of the visible GPUs that `nvcc` can serve, or else the portable ones."""
    listed = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    known = [int(number) for number in re.findall(r"sm_(\d+)", listed)]
    chosen = set()
    for capability in visible_capabilities():
        nearest = max((number for number in known if number <= capability), default=None)
        problem = f"{nvcc} cannot target the visible GPU, sm_{capability}"
        if nearest is None:
            fall_short(problem, "that GPU will run plain torch; an older nvcc can target it")
            continue
        if nearest != capability:
            print(f"WARNING: {problem}, so it gets sm_{nearest}'s PTX.", file=sys.stderr)
        chosen.add(nearest)
    return ";".join(f"{number / 10}+PTX" for number in sorted(chosen)) or PORTABLE_ARCHITECTURES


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


def cuda_options(nvcc: str) -> dict[str, object]:
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST") or default_architectures(nvcc)
    options: dict[str, object] = {
        "REID_CUDA": "ON",
        "CMAKE_CUDA_COMPILER": nvcc,
        "CMAKE_CUDA_ARCHITECTURES": cmake_architectures(listed),
    }
    if nvcc == wheel_nvcc():
        # It looks for its libraries in lib64, and the wheels put them in lib.
        libraries = shlex.quote(f"-L{Path(nvcc).parents[1] / 'lib'}")
        options["CMAKE_CUDA_FLAGS"] = f"{os.environ.get('CUDAFLAGS', '')} {libraries}"
    return options


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        nvcc = find_nvcc()
        if nvcc and self.builds(ext, cuda_options(nvcc)):
            return
        if nvcc and system_nvcc():
            sys.exit(f"{NOT_BUILT} REID_LAYERS_CUDA=0 builds without the CUDA kernels.")
        if nvcc:
            # The user did not choose this nvcc, and it may refuse their C++ compiler.
            fall_short("the build with NVIDIA's nvcc wheel failed", "the CUDA kernels are left out")
        if not self.builds(ext, {}):
            sys.exit(NOT_BUILT)

    def builds(self, ext: Extension, cuda: dict[str, object]) -> bool:
        options = {
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": Path(self.get_ext_fullpath(ext.name))
            .resolve()
            .parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            **cuda,
        }
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        # A cache from an earlier install names tools in a build environment that pip has removed.
        configure = ["cmake", "--fresh", "-G", "Ninja", "-S", "csrc", "-B", self.build_temp]
        commands = [*configure, *definitions], ["cmake", "--build", self.build_temp]
        return all(subprocess.call(command) == 0 for command in commands)


DATA_FILES = ["py.typed", "*.prototxt", "*.proto", "*.txt", "*.json", "*.html", "*.css", "*.js"]

if __name__ == "__main__":
    setup(
        packages=[*find_packages(include=["reid_layers*"]), "reid_layers.prototxt"],
        package_dir={"reid_layers.prototxt": "prototxt"},
        package_data={"": DATA_FILES},
        # At the top level, so that a checkout, which hides the installed package, still finds it.
        ext_modules=[Extension("_reid_layers_native", sources=[])],
        cmdclass={"build_ext": CMakeBuild},
        # pip asks for these once it has pyproject.toml's, and installs them for the build alone.
        setup_requires=build_requirements(),
    )
