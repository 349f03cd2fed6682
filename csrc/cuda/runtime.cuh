// Launches and reductions. Kernels keep to this header and to what tests/cuda_emulation offers, so
// that the tests can also run them on CPU threads.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/kernel.h"

namespace reid {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;
// A kernel must ask for any shared memory past this.
constexpr size_t kDefaultSharedBytes = 48 * 1024;

inline void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("a reid_layers CUDA kernel failed: ") +
                           cudaGetErrorString(status) +
                           ". `reid-layers info` shows the CUDA version and GPUs of this build");
}

inline size_t max_shared_bytes(const Context& context) {
  int bytes = 0;
  check_cuda(
      cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, context.device));
  return bytes;
}

// Queues a kernel on torch's current stream. An empty grid does nothing.
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), dim3 grid, dim3 block,
            size_t shared_bytes, Arguments... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  check_cuda(cudaSetDevice(context.device));
  if (shared_bytes > kDefaultSharedBytes) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    static_cast<int>(shared_bytes)));
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = block;
  config.dynamicSmemBytes = shared_bytes;
  config.stream = static_cast<cudaStream_t>(context.stream);
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...));
}

#ifdef __CUDACC__
template <class T>
__device__ T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}
#endif

// Every lane of the warp calls this, and gets the result. The order is fixed, so the bits are too.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, offset));
  }
  return value;
}

// The same over a one-dimensional block of whole warps.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[kWarp];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

}  // namespace reid
