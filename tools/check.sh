#!/usr/bin/env bash
# Slow checks of the kernels: tools/check.sh gpu | memory | races. Needs `pip install ".[test]"`.
set -euo pipefail
cd "$(dirname "$0")/.."

runtime() { "${CXX:-c++}" -print-file-name="$1"; }

case "${1:-}" in
  gpu)
    python -c "import torch; from reid_layers import native; assert torch.cuda.is_available() and native.CUDA, 'this needs a GPU, and a build with CUDA'"
    python -m pytest
    for tool in memcheck racecheck; do
      PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
        --kernel-name kns=reid python -m pytest tests/ops -k "cuda and not graph and not compile"
    done
    python tools/benchmark.py
    ;;
  memory)
    cmake -S csrc -B build/sanitized -G Ninja -DCMAKE_BUILD_TYPE=None \
      -DPython_EXECUTABLE="$(command -v python)" -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" \
      -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
    cmake --build build/sanitized
    # The module is imported first, so that no other build of it can be found instead.
    LD_PRELOAD="$(runtime libasan.so) $(runtime libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
      python -c "
import sys, torch, pytest
sys.path.insert(0, 'build/sanitized')
import _reid_layers_native
sys.exit(pytest.main(sys.argv[1:]))" --capture=sys -k "not emulated and not cuda_paths" \
      tests/ops tests/matching tests/evaluation tests/caffe "${@:2}"
    ;;
  races)
    LD_PRELOAD="$(runtime libtsan.so)" CXX="env -u LD_PRELOAD ${CXX:-c++} -g1 -fsanitize=thread" \
      OMP_NUM_THREADS=1 TSAN_OPTIONS=halt_on_error=1 \
      "$(python -c 'import sys; print(sys.executable)')" -m pytest --capture=sys \
      -k "emulated or cuda_paths" tests/ops "${@:2}"
    ;;
  *)
    echo "usage: tools/check.sh gpu | memory | races" >&2
    exit 2
    ;;
esac
