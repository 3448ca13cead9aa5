// The CUDA runtime of one small device: its limits, its errors, and counters for tests to read.
#include <atomic>
#include <cmath>
#include <map>
#include <mutex>
#include <string>

#include "cuda_runtime.h"

namespace {

// The limits of sm_75, the oldest architecture that we build for.
constexpr dim3 kMaxBlock(1024, 1024, 64);
constexpr dim3 kMaxGrid(2147483647, 65535, 65535);
constexpr int kDefaultSharedBytes = 48 << 10;
constexpr int kMaxSharedBytes = 64 << 10;
// Few, so that small inputs already make grid-stride loops go round.
constexpr int kMultiprocessors = 2;

std::mutex device_mutex;
std::map<const void*, int> shared_bytes_allowed;

std::atomic<long> launches, synchronizations;
std::atomic<cudaStream_t> last_stream;

thread_local cudaError_t last_error = cudaSuccess;
thread_local std::map<cudaError_t, std::string> explanations;

cudaError_t fail(cudaError_t error, std::string explanation) {
  explanations[error] = std::move(explanation);
  return last_error = error;
}

bool within(dim3 size, dim3 limit) {
  return size.x >= 1 && size.y >= 1 && size.z >= 1 && size.x <= limit.x && size.y <= limit.y &&
         size.z <= limit.z;
}

std::string to_string(dim3 size) {
  return std::to_string(size.x) + " x " + std::to_string(size.y) + " x " + std::to_string(size.z);
}

cudaError_t check_device(int device) {
  if (device == 0) return cudaSuccess;
  return fail(cudaErrorInvalidDevice, "invalid device ordinal " + std::to_string(device));
}

cudaError_t check_shared_bytes(std::size_t bytes, std::size_t limit) {
  if (bytes <= limit) return cudaSuccess;
  return fail(cudaErrorInvalidValue, "invalid argument: " + std::to_string(bytes) +
                                         " bytes of shared memory, over " + std::to_string(limit));
}

cudaError_t check_launch(const cudaLaunchConfig_t& config, const void* kernel) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (!within(grid, kMaxGrid) || !within(block, kMaxBlock) ||
      block.x * block.y * block.z > emulation::kMaxThreadsPerBlock) {
    return fail(cudaErrorInvalidConfiguration,
                "invalid configuration argument: " + to_string(grid) + " blocks of " +
                    to_string(block) + " threads");
  }
  const int allowed = shared_bytes_allowed.try_emplace(kernel, kDefaultSharedBytes).first->second;
  return check_shared_bytes(config.dynamicSmemBytes, allowed);
}

}  // namespace

cudaError_t emulation::launch(const cudaLaunchConfig_t& config, const void* kernel,
                              const std::function<void()>& thread_body) {
  const std::lock_guard lock(device_mutex);
  if (const cudaError_t error = check_launch(config, kernel)) return error;
  ++launches;
  last_stream = config.stream;
  const std::string failure =
      run_grid(config.gridDim, config.blockDim, config.dynamicSmemBytes, thread_body);
  return failure.empty() ? cudaSuccess : fail(cudaErrorLaunchFailure, failure);
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : explanations[error].c_str();
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return check_device(device); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  switch (attribute) {
    case cudaDevAttrMultiProcessorCount:
      *value = kMultiprocessors;
      break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      *value = kMaxSharedBytes;
      break;
  }
  return check_device(device);
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int value) {
  const std::lock_guard lock(device_mutex);
  if (const cudaError_t error = check_shared_bytes(value, kMaxSharedBytes)) return error;
  shared_bytes_allowed[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, std::size_t bytes,
                            cudaMemcpyKind, cudaStream_t stream) {
  last_stream = stream;
  if (bytes > 0) std::memcpy(destination, source, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* destination, int value, std::size_t bytes, cudaStream_t stream) {
  last_stream = stream;
  if (bytes > 0) std::memset(destination, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  last_stream = stream;
  ++synchronizations;
  return cudaSuccess;
}

// Like CUDA's, exact at multiples of a half: the argument is reduced before it meets pi.
void sincospi(double x, double* sine, double* cosine) {
  int quarter_turns = 0;
  const double angle = M_PI * std::remquo(x, 0.5, &quarter_turns);
  const double s = std::sin(angle), c = std::cos(angle);
  const double sine_by_quadrant[] = {s, c, -s, -c};
  *sine = sine_by_quadrant[quarter_turns & 3];
  *cosine = sine_by_quadrant[(quarter_turns + 1) & 3];
}

void sincospif(float x, float* sine, float* cosine) {
  double s, c;
  sincospi(x, &s, &c);
  *sine = static_cast<float>(s);
  *cosine = static_cast<float>(c);
}

#pragma GCC visibility push(default)
extern "C" {
long rv_emulated_launches() { return launches; }
long rv_emulated_synchronizations() { return synchronizations; }
void* rv_emulated_last_stream() { return last_stream.load(); }
}
#pragma GCC visibility pop
