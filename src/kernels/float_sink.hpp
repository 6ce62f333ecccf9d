#pragma once

#include "kernels/epilogue.hpp"

namespace qfuse::kernels {

/// The stages that a float kernel runs in its registers: one common activation, with an add before or behind it.
struct RegisterStages {
  enum class Add : uint8_t { never, first, last };
  enum class Activation : uint8_t { none, relu, clamp, leaky_relu, hard_swish, silu };

  Add add = Add::never;
  Activation activation = Activation::none;
  float alpha = 0;
  float beta = 0;
};

/// Where a float kernel's sums go, from its first pixel and channel on.
struct FloatSink {
  Rows<float> output{};
  int64_t channels = 0;
  RegisterStages stages{};
  Rows<const float> addend{};
};

/// A float layer's epilogue, less the scale and bias. What the registers cannot run goes through a buffer of sums.
class FloatEpilogue {
 public:
  FloatEpilogue(Epilogue epilogue, Isa isa);

  bool needs_buffer() const { return !in_registers_; }
  bool only_stores() const { return in_registers_ && epilogue_.stages.empty(); }
  /// `sums` is the buffer, if it needs one.
  FloatSink sink(const Buffers& buffers, int64_t pixel, Range channels, Rows<float> sums) const {
    if (!in_registers_) return {sums, channels.size()};
    const auto& [output, addend] = std::tie(buffers.output, buffers.addend);
    FloatSink sink{{reinterpret_cast<float*>(output.data) + pixel * output.stride + channels.begin, output.stride},
                   channels.size(),
                   *in_registers_};
    if (addend.data)
      sink.addend = {reinterpret_cast<const float*>(addend.data) + pixel * addend.stride + channels.begin,
                     addend.stride};
    return sink;
  }
  /// Runs all of it over a buffer of sums.
  void finish(const Buffers& buffers, Range pixels, Range channels, Rows<float> sums) const;

 private:
  Epilogue epilogue_;
  FinishBlock finish_;
  std::optional<RegisterStages> in_registers_;
};

}  // namespace qfuse::kernels
