#include "kernels/float_layer.hpp"

#include "kernels/float_conv.hpp"
#include "kernels/float_depthwise.hpp"
#include "kernels/float_winograd.hpp"

// Costs are in vector multiply-adds, for one image.
namespace qfuse::kernels {
namespace {

/// Fetching the weights takes as long as multiplying them by this many pixels.
constexpr double fetch_pixels = 12;
/// More planes than this would crowd each other out of the first cache.
constexpr int64_t max_planes = 16;
/// A window's offsets reach through all planes, in 32 bits.
constexpr int64_t max_plane_pixels = 1 << 24;

double vectors_in(int64_t channels, int64_t lanes) { return static_cast<double>(ceil_div(channels, lanes)); }

/// For one input element. A lone vector waits for its loads.
double panel_cost(int64_t outputs, int64_t lanes) { return std::max(1.15, vectors_in(outputs, lanes)); }

/// For one pixel. Adding up the lanes costs extra.
double narrow_cost(const FilterShape& shape, int64_t lanes) {
  const int64_t run = narrow_run(shape, lanes);
  const double steps = static_cast<double>(shape.depth()) / static_cast<double>(run) * vectors_in(run, lanes);
  return static_cast<double>(shape.outputs) * (steps * (shape.outputs == 1 ? 1.5 : 1.2) + 6) + 4;
}

double winograd_cost(const FilterShape& shape, const Geometry& geometry, int64_t lanes, int64_t side) {
  const auto tiles = static_cast<double>(ceil_div(geometry.y.output, side) * ceil_div(geometry.x.output, side));
  const double products = static_cast<double>(shape.inputs()) * panel_cost(shape.outputs, lanes);
  const double transforms = 8 * vectors_in(shape.inputs(), lanes) + 12 * vectors_in(shape.outputs, lanes);
  return static_cast<double>((side + 2) * (side + 2)) * (products * (tiles + fetch_pixels) + transforms * tiles);
}

bool suits_winograd(const FilterShape& shape, const Geometry& geometry) {
  const auto suits = [](const WindowAxis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  return shape.groups == 1 && suits(geometry.y) && suits(geometry.x) && geometry.z == WindowAxis{};
}

}  // namespace

FloatForm choose_float_form(const FilterShape& shape, const Geometry& geometry, Isa isa, bool may_use_winograd) {
  const int64_t lanes = float_gemm(isa).lanes;
  const bool is_narrow = shape.groups == 1 && shape.outputs < 2 * lanes && narrow_run(shape, lanes) >= lanes;
  const int64_t filters = shape.outputs / shape.groups;
  const bool has_few_filters = filters == 1 || (shape.groups > 1 && filters < lanes);
  if (shape.inputs_per_group == 1 && has_few_filters && !is_narrow) return FloatForm::depthwise;

  const auto pixels = static_cast<double>(geometry.z.output * geometry.y.output * geometry.x.output) + fetch_pixels;
  FloatForm best = geometry.output_pixels() <= 2 ? FloatForm::few_pixels : FloatForm::direct;
  double least = pixels * static_cast<double>(shape.depth()) * panel_cost(shape.outputs, lanes);
  const auto consider = [&](FloatForm form, double cost) {
    if (cost >= least) return;
    best = form;
    least = cost;
  };
  if (is_narrow) consider(FloatForm::narrow, pixels * narrow_cost(shape, lanes));
  if (may_use_winograd && suits_winograd(shape, geometry)) {
    consider(FloatForm::winograd_2, winograd_cost(shape, geometry, lanes, 2));
    consider(FloatForm::winograd_4, winograd_cost(shape, geometry, lanes, 4));
  }
  return best;
}

bool reads_planes(const FilterShape& shape, const Geometry& geometry, FloatForm form) {
  return form == FloatForm::direct && shape.groups == 1 && shape.inputs() <= max_planes && geometry.z == WindowAxis{} &&
         geometry.y.input * geometry.x.input <= max_plane_pixels;
}

std::unique_ptr<FloatLayer> pack_float_layer(const FloatWeights& weights, FloatForm form, Isa isa, PageHeap& heap) {
  if (form == FloatForm::depthwise) return pack_float_depthwise(weights, isa, heap);
  if (form == FloatForm::winograd_2) return pack_float_winograd(weights, 2, isa, heap);
  if (form == FloatForm::winograd_4) return pack_float_winograd(weights, 4, isa, heap);
  return pack_float_conv(weights, form, isa, heap);
}

}  // namespace qfuse::kernels
