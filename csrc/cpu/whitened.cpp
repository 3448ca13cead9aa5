// Ridge regression on whitened rows. Each kernel reads a row of the table once: its inner product
// gives the weight with which it is then added, while it is still in cache.
#include "cpu/rows.h"
#include "ops/relevance.h"

namespace rv::RV_TARGET {

void run(Tag, Context&, const WhitenedAppend& op) {
  const Whitened& data = op.data;
  const int64_t width = data.features + 1;
  double* added = data.table + data.rows * width;
  double* mixing = data.whitener + data.rows * data.capacity;
  std::memcpy(added, op.row, width * sizeof(double));
  for (int64_t k = 0; k < data.rows; ++k) mixing[k] = 0;
  mixing[data.rows] = 1;
  for (int64_t k = 0; k < data.rows; ++k) {
    const double* row = data.table + k * width;
    const double weight = -data.floor * inner(row, op.row, data.features);
    add_scaled(added, weight, row, width);
    add_scaled(mixing, weight, data.whitener + k * data.capacity, k + 1);
  }
  // The new row's variance as a sum of squares, which cannot cancel.
  const double scale = 1 / __builtin_sqrt(inner(mixing, mixing, data.rows + 1) +
                                          data.floor * inner(added, added, data.features));
  for (int64_t k = 0; k <= data.rows; ++k) mixing[k] *= scale;
  for (int64_t i = 0; i < width; ++i) {
    added[i] *= scale;
    op.totals[i] += added[i] * added[i];
  }
  add_scaled(op.totals + width, added[data.features], added, width);
}

void run(Tag, Context& context, const WhitenedDraw& op) {
  const Whitened& data = op.data;
  double* prior = carve(context, [&](Arena& arena) { return arena.take<double>(data.features); });
  add_scaled(op.weights, __builtin_sqrt(data.floor), op.noise, data.features);
  std::memcpy(prior, op.weights, data.features * sizeof(double));
  for (int64_t k = 0; k < data.rows; ++k) {
    const double* row = data.table + k * (data.features + 1);
    const double noise = inner(data.whitener + k * data.capacity, op.noise + data.features, k + 1);
    const double misfit = row[data.features] - inner(row, prior, data.features) - noise;
    add_scaled(op.weights, data.floor * misfit, row, data.features);
  }
}

void run(Tag, Context&, const InvertLower& op) {
  for (int64_t i = 0; i < op.size; ++i) {
    const double* given = op.lower + i * op.size;
    double* row = op.inverse + i * op.size;
    combine(given, 1, op.inverse, i, op.size, row);
    row[i] = -1;
    for (int64_t k = 0; k <= i; ++k) row[k] /= -given[i];
  }
}

}  // namespace rv::RV_TARGET
