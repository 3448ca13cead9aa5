// How the host learns whether to go on iterating. It waits for the stream.
#pragma once

#include <algorithm>
#include <vector>

#include "cuda/launch.cuh"

namespace rv::cuda {

inline bool any_active(const Context& context, const bool* active, int64_t batch) {
  std::vector<char> flags(batch);
  check(cudaMemcpyAsync(flags.data(), active, batch, cudaMemcpyDeviceToHost, stream_of(context)));
  check(cudaStreamSynchronize(stream_of(context)));
  return std::any_of(flags.begin(), flags.end(), [](char flag) { return flag; });
}

}  // namespace rv::cuda
