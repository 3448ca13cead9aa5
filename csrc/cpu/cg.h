// The vector side of conjugate gradients (see common/cg_state.h).
#pragma once

#include "common/cg_state.h"
#include "cpu/simd.h"
#include "cpu/team.h"

namespace rv::RV_TARGET {

// The passes over a stretch of the vectors. Coefficients and sums are lane by lane, so the lanes
// may belong to one system or each to its own.
template <class T>
struct CgSpan {
  using V = Vec<T>;

  int64_t size;
  const T* rhs;
  T *value, *residual, *direction;

  CgSpan part(int64_t offset, int64_t count) const {
    return {smaller(count, size - offset), rhs + offset, value + offset, residual + offset,
            direction + offset};
  }

  RV_KERNEL_FUNCTION V peak(const T* data) const {
    V peak{};
    for_vectors<T>(data ? size : 0, [&](int64_t i, int n) {
      const V v = load(data + i, n), magnitude = v < 0 ? -v : v;
      peak = magnitude > peak ? magnitude : peak;
    });
    return peak;
  }

  // Returns |scale rhs|².
  RV_KERNEL_FUNCTION V begin(V scale, const T* start) const {
    const CgSpan s = *this;
    return sum_vectors<T>(size, [=](int64_t i, int n) {
      const V r = scale * load(s.rhs + i, n);
      store(s.value + i, start ? scale * load(start + i, n) : V{}, n);
      store(s.residual + i, r, n);
      store(s.direction + i, V{}, n);
      return r * r;
    });
  }

  RV_KERNEL_FUNCTION V curvature(const T* product, V lam) const {
    const CgSpan s = *this;
    return sum_vectors<T>(size, [=](int64_t i, int n) {
      const V p = load(s.direction + i, n);
      return p * (load(product + i, n) + lam * p);
    });
  }

  // Unless a lane is measuring, the right side here and the value in turn() have zero
  // coefficients, and the residual, already in cache, stands in for them.
  RV_KERNEL_FUNCTION V descend(const T* product, V lam, Descent<V> descent, bool measuring) const {
    const CgSpan s = *this;
    const T* source = measuring ? rhs : residual;
    return sum_vectors<T>(size, [=](int64_t i, int n) {
      V x = load(s.value + i, n);
      const V p = load(s.direction + i, n), image = load(product + i, n) + lam * p;
      const V r = descent.apply(x, load(s.residual + i, n), p, image, load(source + i, n));
      store(s.value + i, x, n);
      store(s.residual + i, r, n);
      return r * r;
    });
  }

  RV_KERNEL_FUNCTION void turn(Turn<V> turn, bool measuring) const {
    const CgSpan s = *this;
    const T* x = measuring ? value : residual;
    for_vectors<T>(size, [=](int64_t i, int n) {
      const V p = turn.apply(load(x + i, n), load(s.residual + i, n), load(s.direction + i, n));
      store(s.direction + i, p, n);
    });
  }

  RV_KERNEL_FUNCTION void finish(V unscale) const {
    T* x = value;
    for_vectors<T>(size, [=](int64_t i, int n) {
      store(x + i, unscale == 0 ? V{} : unscale * load(x + i, n), n);
    });
  }
};

// One system, shared by a team in fixed chunks. Sums run over the chunks in order, so they do not
// depend on the team, and every member keeps its own, identical, state.
template <class T>
class TeamCg {
 public:
  TeamCg(const CgSettings& settings, int64_t size, int64_t chunk, Team team, Arena& shared)
      : settings_(settings),
        chunk_(chunk),
        chunks_(ceil_div(size, chunk)),
        team_(team),
        partials_(shared.take<double>(2 * chunks_)) {}

  CgState<T> begin(const CgSpan<T>& all, const T* start, T lam) {
    const auto peak = [&](const T* data) {
      const auto part_peak = [&](const CgSpan<T>& part, int64_t offset) {
        return lane_max<T>(part.peak(data + offset));
      };
      return data ? reduce(all, part_peak, [](double a, double b) { return larger(a, b); }) : 0;
    };
    const double rhs_peak = peak(all.rhs);
    const T scale = cg_scale<T>(rhs_peak, peak(start));
    const double norm = sum(all, [&](const CgSpan<T>& part, int64_t offset) {
      return part.begin(splat(scale), start ? start + offset : nullptr);
    });
    CgState<T> state;
    const Turn<T> first = state.begin(settings_, scale, lam, norm, 0, start != nullptr);
    turn(all, first, state);
    return state;
  }

  void step(const CgSpan<T>& all, const T* product, CgState<T>& state) {
    const Vec<T> lam = splat(state.lam());
    const double curvature = sum(all, [&](const CgSpan<T>& part, int64_t offset) {
      return part.curvature(product + offset, lam);
    });
    const Descent<T> d = state.descend(curvature);
    const Descent<Vec<T>> descent{splat(d.step), splat(d.keep), splat(d.source), splat(d.pull)};
    const double norm = sum(all, [&](const CgSpan<T>& part, int64_t offset) {
      return part.descend(product + offset, lam, descent, state.measuring());
    });
    const Turn<T> next = state.turn(settings_, norm);
    turn(all, next, state);
  }

  void finish(const CgSpan<T>& all, const CgState<T>& state) const {
    for_parts(all, [&](const CgSpan<T>& part, int64_t) { part.finish(splat(state.unscale())); });
  }

 private:
  CgSettings settings_;
  int64_t chunk_, chunks_;
  Team team_;
  double* partials_;
  // Two buffers take turns, so that one barrier a sum is enough.
  int buffer_ = 0;

  template <class Body>
  void for_parts(const CgSpan<T>& all, Body body) const {
    team_.for_share(chunks_, [&](int64_t i) { body(all.part(i * chunk_, chunk_), i * chunk_); });
  }

  template <class Body, class Join>
  double reduce(const CgSpan<T>& all, Body body, Join join) {
    double* partials = partials_ + (buffer_ ^= 1) * chunks_;
    for_parts(all, [&](const CgSpan<T>& part, int64_t offset) {
      partials[offset / chunk_] = body(part, offset);
    });
    team_.sync();
    double total = 0;
    for (int64_t i = 0; i < chunks_; ++i) total = join(total, partials[i]);
    return total;
  }

  template <class Body>
  double sum(const CgSpan<T>& all, Body body) {
    return reduce(
        all, [&](const CgSpan<T>& part, int64_t offset) { return lane_sum<T>(body(part, offset)); },
        [](double a, double b) { return a + b; });
  }

  void turn(const CgSpan<T>& all, Turn<T> t, const CgState<T>& state) const {
    const Turn<Vec<T>> turn{splat(t.to_residual), splat(t.to_direction), splat(t.to_value)};
    for_parts(all, [&](const CgSpan<T>& part, int64_t) { part.turn(turn, state.measuring()); });
  }
};

}  // namespace rv::RV_TARGET
