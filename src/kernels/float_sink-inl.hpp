// The end of each float kernel's tile.
#if defined(QFUSE_KERNELS_FLOAT_SINK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_FLOAT_SINK_INL
#undef QFUSE_KERNELS_FLOAT_SINK_INL
#else
#define QFUSE_KERNELS_FLOAT_SINK_INL
#endif

#include "kernels/activations-inl.hpp"
#include "kernels/float_sink.hpp"
#include "kernels/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

/// Calls `work(function of a vector)` for a piecewise polynomial activation.
template <class Work>
HWY_INLINE void with_short_activation(const RegisterStages& stages, const Work& work) {
  using namespace activations;
  using enum RegisterStages::Activation;
  if (stages.activation == none) return work([](F32 x) QFUSE_INLINE { return x; });
  if (stages.activation == relu) return work([](F32 x) QFUSE_INLINE { return activations::relu(x); });
  const F32 alpha = all(stages.alpha);
  const F32 beta = all(stages.beta);
  if (stages.activation == clamp) return work([&](F32 x) QFUSE_INLINE { return activations::clamp(x, alpha, beta); });
  if (stages.activation == leaky_relu)
    return work([&](F32 x) QFUSE_INLINE { return activations::leaky_relu(x, alpha); });
  work([&](F32 x) QFUSE_INLINE { return hn::Mul(x, hard_sigmoid(x, alpha, beta)); });
}

/// What `drain` does, for a tile in memory.
inline HWY_NOINLINE void drain_stored(const FloatSink& sink, const F32* sums, int64_t pixel, int64_t channel,
                                      int64_t pixels, int64_t vectors) {
  const RegisterStages::Add add = sink.stages.add;
  const auto run = [&](const auto& activate) QFUSE_INLINE {
    for (int64_t v = 0; v < vectors; ++v, channel += lanes) {
      const int64_t left = sink.channels - channel;
      const auto [output, output_stride] = sink.output;
      const auto [addend, addend_stride] = sink.addend;
      HWY_UNROLL(1) for (int64_t r = 0; r < pixels; ++r) {
        F32 x = sums[r * vectors + v];
        const auto plus_addend = [&]() QFUSE_INLINE {
          return hn::Add(x, load_up_to(f32, addend + (pixel + r) * addend_stride + channel, left));
        };
        x = activate(add == RegisterStages::Add::first ? plus_addend() : x);
        if (add == RegisterStages::Add::last) x = plus_addend();
        float* to = output + (pixel + r) * output_stride + channel;
        store_up_to(x, f32, to, left);
      }
    }
  };
  if (sink.stages.activation == RegisterStages::Activation::silu)
    run([](F32 x) QFUSE_INLINE { return activations::silu(x); });
  else
    with_short_activation(sink.stages, run);
}

/// Runs the sink's stages on a tile whose corner is at `pixel` and `channel`, and stores its first `pixels` rows. The
/// last vector of a row may reach past the sink's channels.
template <int rows, int vectors>
HWY_INLINE void drain(const FloatSink& sink, F32 (&sums)[rows][vectors], int64_t pixel, int64_t channel,
                      int64_t pixels = rows) {
  const auto for_each_sum = [&](const auto& visit) QFUSE_INLINE {
    unrolled<rows * vectors>([&](int i) QFUSE_INLINE { visit(sums[i / vectors][i % vectors], i); });
  };
  const RegisterStages& stages = sink.stages;
  if (channel + vectors * lanes > sink.channels || stages.activation == RegisterStages::Activation::silu) {
    F32 stored[rows * vectors];
    for_each_sum([&](F32 sum, int i) QFUSE_INLINE { stored[i] = sum; });
    return drain_stored(sink, stored, pixel, channel, pixels, vectors);
  }
  const auto for_each_place = [&](auto tensor, const auto& visit) QFUSE_INLINE {
    auto* row = tensor.data + pixel * tensor.stride + channel;
    for_each_sum([&](F32& sum, int i) QFUSE_INLINE {
      if (i / vectors < pixels) visit(sum, row + i % vectors * lanes);
      if ((i + 1) % vectors == 0) row += tensor.stride;
    });
  };
  const auto add = [](F32& sum, const float* from) QFUSE_INLINE { sum = hn::Add(sum, hn::LoadU(f32, from)); };
  if (stages.add == RegisterStages::Add::first) for_each_place(sink.addend, add);
  with_short_activation(stages, [&](const auto& activate) QFUSE_INLINE {
    for_each_sum([&](F32& sum, int) QFUSE_INLINE { sum = activate(sum); });
  });
  if (stages.add == RegisterStages::Add::last) for_each_place(sink.addend, add);
  for_each_place(sink.output, [](F32 sum, float* to) QFUSE_INLINE { hn::StoreU(sum, f32, to); });
}

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
