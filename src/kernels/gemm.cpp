#include "kernels/gemm.hpp"

#include <utility>

#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/dot-inl.hpp"
#include "kernels/tile_store-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

template <class Dot, int vectors, Finish finish, bool whole>
class Panel {
 public:
  static HWY_NOINLINE void multiply(const PanelProduct& product) {
    constexpr int rows = Dot::rows(vectors);
    Panel panel(product);
    for_each_tile<rows>(product.row_count, ceil_div(product.row_count, rows),
                        [&]<int height>(int64_t row) QFUSE_INLINE { panel.multiply_tile<height>(row); });
  }

 private:
  static constexpr int64_t quad_bytes = vectors * lanes * 4;
  /// In each step of a tile: enough for two tiles to fetch a whole panel.
  static constexpr int prefetches = ceil_div(quad_bytes * Dot::quads, 2 * cache_line);

  HWY_INLINE explicit Panel(const PanelProduct& product)
      : product_(product),
        requantizer_(product.sink),
        ahead_(product.weights + product.quad_count * quad_bytes),
        ahead_step_(
            std::min(cache_line, quad_bytes * Dot::quads * Dot::rows(vectors) / prefetches / product.row_count + 1)) {}

  template <int rows>
  HWY_INLINE void multiply_tile(int64_t row) {
    I32 sums[rows][vectors];
    const uint8_t* windows[rows];
    HWY_UNROLL(8) for (int r = 0; r < rows; ++r) {
      windows[r] = product_.rows[row + r];
      HWY_UNROLL(4) for (int v = 0; v < vectors; ++v) sums[r][v] = hn::Load(i32, product_.start + v * lanes);
    }
    const int32_t* offset = product_.offsets;
    const int32_t* const end = offset + product_.quad_count;
    const auto* weights = reinterpret_cast<const int32_t*>(product_.weights);
    HWY_UNROLL(1) do {
      // The next panel, or the next layer's first, arrives a little at a time while this one is multiplied.
      HWY_UNROLL(2) for (int i = 0; i < prefetches; ++i, ahead_ += ahead_step_) __builtin_prefetch(ahead_, 0, 2);
      I32 w[vectors][Dot::quads];
      HWY_UNROLL(2)
      for (int q = 0; q < Dot::quads; ++q)
        HWY_UNROLL(4) for (int v = 0; v < vectors; ++v) w[v][q] = hn::Load(i32, weights + (q * vectors + v) * lanes);
      HWY_UNROLL(8) for (int r = 0; r < rows; ++r) {
        I32 x[Dot::quads];
        HWY_UNROLL(2) for (int q = 0; q < Dot::quads; ++q) x[q] = splat_quad(windows[r] + offset[q]);
        HWY_UNROLL(4) for (int v = 0; v < vectors; ++v) {
          if constexpr (vectors == 2 && requires { Dot::dot_sparing; })
            if (v == 1) {
              sums[r][v] = Dot::dot_sparing(sums[r][v], x, w[v][0], weights + (vectors + v) * lanes);
              continue;
            }
          sums[r][v] = Dot::dot(sums[r][v], x, w[v]);
        }
      }
      weights += Dot::quads * vectors * lanes;
      offset += Dot::quads;
    }
    while (offset != end);

    if constexpr (finish == Finish::keep_sums) {
      const int64_t stride = product_.sink.sums.stride;
      int32_t* const to = product_.sink.sums.data + (product_.after_tile ? 0 : row * stride);
      HWY_UNROLL(8)
      for (int r = 0; r < rows; ++r)
        HWY_UNROLL(4) for (int v = 0; v < vectors; ++v) hn::Store(sums[r][v], i32, to + r * stride + v * lanes);
      if (product_.after_tile) product_.after_tile({row, row + rows});
    } else {
      store_tile<whole>(requantizer_, product_.sink, sums, row);
    }
  }

  const PanelProduct product_;  // A copy, which stores of bytes cannot alias.
  const VectorRequantizer<finish> requantizer_;
  const int8_t* ahead_;
  const int64_t ahead_step_;
};

template <class Dot, int vectors>
void multiply(const PanelProduct& product) {
  if constexpr (!requires { Dot::only_keeps_sums; })
    if (product.sink.requantizer != nullptr)
      return with_store<vectors>(
          product.sink, [&]<Finish finish, bool whole> { Panel<Dot, vectors, finish, whole>::multiply(product); });
  Panel<Dot, vectors, Finish::keep_sums, true>::multiply(product);
}

template <class Dot>
GemmKernel describe() {
  return []<int... index>(std::integer_sequence<int, index...>) {
    return GemmKernel{
        lanes, Dot::max_vectors, Dot::rows(Dot::max_vectors), Dot::quads == 2, {multiply<Dot, index + 1>...}};
  }(std::make_integer_sequence<int, Dot::max_vectors>());
}

GemmKernel describe_gemm(Isa isa) {
  return with_dot(isa, []<class Dot>(Dot) { return describe<Dot>(); });
}

GemmKernel describe_word_gemm(Isa isa) {
  return with_word_dot(isa, []<class Dot>(Dot) { return describe<Dot>(); });
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {

GemmKernel gemm_kernel(Isa isa) { return QFUSE_FOR_ISA(isa, describe_gemm)(isa); }
GemmKernel word_gemm_kernel(Isa isa) { return QFUSE_FOR_ISA(isa, describe_word_gemm)(isa); }

}  // namespace qfuse::kernels
#endif
