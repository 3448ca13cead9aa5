#include "cuda/launch.cuh"
#include "ops/experts.h"
namespace rv::cuda {
template <class T>
void experts(Context&, const Experts<T>&) { throw std::runtime_error("not written yet"); }
RV_DEFINE_KERNEL(Experts, experts)
}
