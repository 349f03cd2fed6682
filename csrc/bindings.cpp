// The Python module: one submodule of kernels for each target that this machine can run.
#include <pybind11/pybind11.h>

#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "common/kernel.h"

#ifndef REID_MODULE
#define REID_MODULE _reid_layers_native
#endif
#ifndef REID_CUDA_VERSION
#define REID_CUDA_VERSION ""
#define REID_CUDA_ARCHITECTURES ""
#endif

namespace py = pybind11;

namespace reid {
namespace {

using Kernels = std::map<std::string, Kernel>;

Kernels& registered(Target target) {
  static std::map<Target, Kernels> kernels;
  return kernels[target];
}

Argument to_argument(py::handle value) {
  if (value.is_none()) return Tensor{};
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (PyIndex_Check(value.ptr())) return value.cast<int64_t>();
  if (!PyCapsule_CheckExact(value.ptr())) return value.cast<double>();
  // The capsule is only borrowed: it outlives the call, and then frees itself.
  const void* described = PyCapsule_GetPointer(value.ptr(), "dltensor");
  if (!described) throw py::error_already_set();
  Tensor tensor;
  std::memcpy(static_cast<void*>(&tensor), described, sizeof tensor);
  return tensor;
}

void run(Kernel kernel, int threads, int device, uintptr_t stream, py::handle progress,
         const py::list& values) {
  std::vector<Argument> arguments;
  arguments.reserve(values.size());
  for (py::handle value : values) arguments.push_back(to_argument(value));
  auto report = [progress](double fraction) {
    py::gil_scoped_acquire held;
    if (PyErr_CheckSignals()) throw py::error_already_set();
    if (!progress.is_none()) progress(fraction);
  };
  const Context context{threads, device, reinterpret_cast<void*>(stream), report};
  py::gil_scoped_release released;
  kernel(context, arguments.data(), arguments.size());
}

void bind(py::module_& parent, const char* name, Target target) {
  Kernels kernels = registered(target);
  if (kernels.empty()) return;
  if (target != Target::cuda) {
    const Kernels& unvectorised = registered(Target::portable);
    kernels.insert(unvectorised.begin(), unvectorised.end());
  }
  py::module_ module = parent.def_submodule(name);
  for (const auto& entry : kernels) {
    module.def(entry.first.c_str(),
               [kernel = entry.second](int threads, int device, uintptr_t stream,
                                       py::handle progress, const py::list& values) {
                 run(kernel, threads, device, stream, progress, values);
               });
  }
}

void bind_all(py::module_& module) {
  bind(module, "portable", Target::portable);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    bind(module, "avx2", Target::avx2);
  }
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    bind(module, "avx512", Target::avx512);
  }
#endif
  bind(module, "cuda", Target::cuda);
  module.attr("cuda_version") = REID_CUDA_VERSION;
  module.attr("cuda_architectures") = REID_CUDA_ARCHITECTURES;
  module.attr("compiler") = __VERSION__;
#ifdef _OPENMP
  module.attr("openmp") = true;
#else
  module.attr("openmp") = false;
#endif
}

}  // namespace

bool register_kernel(const char* name, Target target, Kernel kernel) {
  return registered(target).emplace(name, kernel).second;
}

}  // namespace reid

PYBIND11_MODULE(REID_MODULE, module) { reid::bind_all(module); }
