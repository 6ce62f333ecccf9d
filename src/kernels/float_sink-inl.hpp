// The end of each float kernel's tile.
#if defined(QFUSE_KERNELS_FLOAT_SINK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_FLOAT_SINK_INL
#undef QFUSE_KERNELS_FLOAT_SINK_INL
#else
#define QFUSE_KERNELS_FLOAT_SINK_INL
#endif

#include "kernels/activations-inl.hpp"
#include "kernels/float_sink.hpp"

/// For a lambda that touches a tile, which a call would force out of the registers.
#define QFUSE_INLINE __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

/// Calls `visit(i)` for each i below `count`, with no loop left.
template <int count, class Visit>
HWY_INLINE void unrolled(const Visit& visit) {
  HWY_UNROLL(64) for (int index = 0; index < count; ++index) visit(index);
}

/// Runs the sink's stages on a tile whose corner is at `pixel` and `channel`, and stores its first `pixels` rows. Only
/// the last vector of a row may reach past the sink's channels.
template <int rows, int vectors>
HWY_INLINE void drain(const FloatSink& sink, F32 (&sums)[rows][vectors], int64_t pixel, int64_t channel,
                      int64_t pixels = rows) {
  using namespace activations;
  const int64_t last_lanes = sink.channels - channel - (vectors - 1) * lanes;
  const auto for_each_place = [&](auto tensor, const auto& visit) QFUSE_INLINE {
    const auto visit_all = [&](int64_t last) QFUSE_INLINE {
      auto* row = tensor.data + pixel * tensor.stride + channel;
      unrolled<rows>([&](int r) QFUSE_INLINE {
        if (r >= pixels) return;
        unrolled<vectors>([&](int v) QFUSE_INLINE { visit(sums[r][v], row + v * lanes, v + 1 < vectors ? lanes : last); });
        row += tensor.stride;
      });
    };
    HWY_LIKELY(last_lanes >= lanes) ? visit_all(lanes) : visit_all(last_lanes);
  };
  const auto add = [&]() QFUSE_INLINE {
    for_each_place(sink.addend, [](F32& sum, const float* from, int64_t count)
                                    QFUSE_INLINE { sum = hn::Add(sum, load_up_to(f32, from, count)); });
  };
  const auto map = [&](const auto& function) QFUSE_INLINE {
    unrolled<rows * vectors>([&](int i)
                                 QFUSE_INLINE { sums[i / vectors][i % vectors] = function(sums[i / vectors][i % vectors]); });
  };

  const RegisterStages& stages = sink.stages;
  using Activation = RegisterStages::Activation;
  if (stages.add == RegisterStages::Add::first) add();
  if (stages.activation == Activation::relu) {
    map([](F32 x) QFUSE_INLINE { return relu(x); });
  } else if (stages.activation != Activation::none) {
    const F32 alpha = all(stages.alpha);
    const F32 beta = all(stages.beta);
    if (stages.activation == Activation::clamp)
      map([&](F32 x) QFUSE_INLINE { return clamp(x, alpha, beta); });
    else if (stages.activation == Activation::leaky_relu)
      map([&](F32 x) QFUSE_INLINE { return leaky_relu(x, alpha); });
    else if (stages.activation == Activation::hard_swish)
      map([&](F32 x) QFUSE_INLINE { return hn::Mul(x, clamp(multiply_add(x, alpha, beta), all(0), all(1))); });
    else
      map([](F32 x) QFUSE_INLINE { return silu(x); });
  }
  if (stages.add == RegisterStages::Add::last) add();
  for_each_place(sink.output, [](F32 sum, float* to, int64_t count) QFUSE_INLINE { store_up_to(sum, f32, to, count); });
}

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
