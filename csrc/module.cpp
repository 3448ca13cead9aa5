// The one translation unit that sees Python. A binding checks its tensors, then runs one kernel;
// Python allocates the outputs.
#include "bindings/anderson.h"
#include "bindings/cg.h"
#include "bindings/crf.h"
#include "bindings/cut_scores.h"
#include "bindings/deep_variation.h"
#include "bindings/experts.h"
#include "bindings/fft_filter.h"
#include "bindings/patches.h"
#include "bindings/radon.h"
#include "bindings/relevance.h"
#include "bindings/sense.h"
#include "bindings/tv.h"

#ifndef RV_CUDA_ARCHITECTURES
#define RV_CUDA_ARCHITECTURES ""
#endif

namespace rv {
namespace {

py::list instruction_sets() {
  py::list names;
  for (int set = kBaseline; set <= widest_instruction_set(); ++set) {
    names.append(kInstructionSetNames[set]);
  }
  return names;
}

void use_instruction_set(const py::str& name) {
  instruction_set = InstructionSet(instruction_sets().attr("index")(name).cast<int>());
}

}  // namespace
}  // namespace rv

PYBIND11_MODULE(RV_MODULE, m) {
  using namespace rv;
  m.attr("has_cuda") = kHasCuda;
  m.attr("cuda_architectures") = RV_CUDA_ARCHITECTURES;
  m.def("instruction_sets", &instruction_sets);
  m.def("instruction_set", [] { return kInstructionSetNames[instruction_set]; });
  m.def("use_instruction_set", &use_instruction_set);

  bind_anderson(m);
  bind_cg(m);
  bind_crf(m);
  bind_cut_scores(m);
  bind_deep_variation(m);
  bind_experts(m);
  bind_fft_filter(m);
  bind_patches(m);
  bind_radon(m);
  bind_relevance(m);
  bind_sense(m);
  bind_tv(m);
}
