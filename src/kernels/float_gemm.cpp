#include "kernels/float_gemm.hpp"

#include <cmath>

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/float_gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/float_sink-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

/// What the vector registers hold, and eight at most, since each row has a pointer too.
constexpr int tile_rows(int vectors) {
  return (lanes == 16 ? std::array{8, 8, 8, 6} : std::array{8, 6, 4, 2})[vectors - 1];
}

/// Where two vectors along the depth overlap, the second has weights of zero, and an infinity there would give NaN.
/// This makes each such sum again, taking every element once.
HWY_NOINLINE void redo_nans(const FloatProduct& product, int64_t outputs) {
  for (int64_t row = 0; row < product.row_count; ++row)
    for (int64_t output = 0; output < outputs; ++output) {
      float& sum = product.sink.output.data[row * product.sink.output.stride + output];
      if (!std::isnan(sum)) continue;
      sum = product.start[output * lanes];
      const float* weights = product.weights.data + output * lanes;
      for (int64_t done = 0; const int64_t offset : product.offsets) {
        const auto* elements = reinterpret_cast<const float*>(product.rows[row] + product.shift + offset);
        for (int64_t lane = std::max<int64_t>(done - offset, 0) / 4; lane < lanes; ++lane)
          sum += elements[lane] * weights[lane];
        done = offset + lanes * 4;
        weights += product.weights.stride;
      }
    }
}

template <int vectors, bool along_depth>
class Panel {
 public:
  static HWY_NOINLINE void multiply(const FloatProduct& product) {
    constexpr int rows = tile_rows(vectors);
    Panel panel(product);
    for_each_tile<rows>(product.row_count, ceil_div(product.row_count, rows),
                        [&]<int height>(int64_t row) QFUSE_INLINE { panel.multiply_tile<height>(row); });
    if (along_depth && panel.met_nan_) redo_nans(product, vectors);
  }

 private:
  HWY_INLINE explicit Panel(const FloatProduct& product)
      : product_(product), ahead_(reinterpret_cast<const char*>(product.ahead ? product.ahead : product.weights.data)) {
    constexpr int64_t tile_bytes = vectors * lanes * 4 * tile_rows(vectors);
    if (product.ahead) ahead_step_ = std::min(cache_line, tile_bytes / product.row_count + 1);
  }

  template <int rows>
  HWY_INLINE void multiply_tile(int64_t row) {
    F32 sums[rows][vectors];
    const uint8_t* windows[rows];
    unrolled<rows>([&](int r) QFUSE_INLINE {
      windows[r] = product_.rows[row + r] + product_.shift;
      unrolled<vectors>([&](int v) QFUSE_INLINE { sums[r][v] = hn::LoadU(f32, product_.start + v * lanes); });
    });
    const int32_t* offset = product_.offsets.data();
    const int32_t* const end = offset + product_.offsets.size();
    const float* weights = product_.weights.data;
    const int64_t weight_step = product_.weights.stride;
    HWY_UNROLL(1) do {
      // Tall tiles have neither a register nor a load to spare.
      if constexpr (rows <= 6) {
        __builtin_prefetch(ahead_, 0, 2);
        ahead_ += ahead_step_;
      }
      const int64_t place = *offset;
      F32 w[vectors];
      unrolled<vectors>([&](int v) QFUSE_INLINE { w[v] = hn::LoadU(f32, weights + v * lanes); });
      unrolled<rows>([&](int r) QFUSE_INLINE {
        const auto* element = reinterpret_cast<const float*>(windows[r] + place);
        const F32 x = along_depth ? hn::LoadU(f32, element) : hn::Set(f32, *element);
        unrolled<vectors>([&](int v) QFUSE_INLINE { sums[r][v] = pinned(hn::MulAdd(x, w[v], sums[r][v])); });
      });
      weights += weight_step;
    }
    while (++offset != end);

    if (const auto [earlier, stride] = product_.earlier; !along_depth && earlier != nullptr)
      unrolled<rows * vectors>([&](int i) QFUSE_INLINE {
        F32& sum = sums[i / vectors][i % vectors];
        sum = hn::Add(sum, hn::LoadU(f32, earlier + (row + i / vectors) * stride + i % vectors * lanes));
      });
    const FloatSink& sink = product_.sink;
    if constexpr (along_depth) {
      F32 total = hn::Zero(f32);
      unrolled<rows * vectors>([&](int i) QFUSE_INLINE {
        total = hn::Add(total, sums[i / vectors][i % vectors]);
        sink.output.data[(row + i / vectors) * sink.output.stride + i % vectors] =
            hn::ReduceSum(f32, sums[i / vectors][i % vectors]);
      });
      met_nan_ |= !hn::AllFalse(f32, hn::IsNaN(total));
    } else {
      drain(sink, sums, row, 0);
    }
  }

  const FloatProduct& product_;
  const char* ahead_;
  int64_t ahead_step_ = 0;
  bool met_nan_ = false;
};

FloatGemm describe_float_gemm() {
  return {lanes,
          lanes == 16 ? 4 : 2,
          {Panel<1, false>::multiply, Panel<2, false>::multiply, Panel<3, false>::multiply, Panel<4, false>::multiply},
          {Panel<1, true>::multiply, Panel<2, true>::multiply, Panel<3, true>::multiply}};
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

std::vector<Range> FloatGemm::panels_of(int64_t channels, bool few_rows) const {
  const int64_t vectors = ceil_div(channels, lanes);
  // A vector that is left over joins a pair, because alone it would wait for its loads.
  const int64_t count =
      few_rows || best_vectors == 4 ? ceil_div(vectors, 4) : std::max(vectors / 2, std::min<int64_t>(vectors, 1));
  std::vector<Range> panels(count);
  for (int64_t index = 0; index < count; ++index) panels[index] = split_evenly(channels, count, index, lanes);
  return panels;
}

FloatGemm float_gemm(Isa isa) { return QFUSE_FOR_ISA(isa, describe_float_gemm)(); }

}  // namespace qfuse::kernels
#endif
