#include "kernels/resample.hpp"

#include <span>
#include <utility>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resample.cpp"
#include <hwy/foreach_target.h>

#include "kernels/folds-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {
namespace {

using activations::all;

/// The weighted sum of some runs. `run(tap)` gives the start of one.
template <class Run>
HWY_INLINE void blend(std::span<const float> weights, const Run& run, float* to, int64_t length) {
  const Elements first{run(0)};
  const F32 weight = all(weights[0]);
  if (weights.size() == 2) {
    return fill_row(to, length, [=, second = Elements{run(1)}, other = all(weights[1])](auto... place) {
      return hn::MulAdd(second(place...), other, hn::Mul(first(place...), weight));
    });
  }
  fill_row(to, length, [&](auto... place) {
    F32 sum = hn::Mul(first(place...), weight);
    for (size_t tap = 1; tap < weights.size(); ++tap)
      sum = hn::MulAdd(Elements{run(tap)}(place...), all(weights[tap]), sum);
    return sum;
  });
}

void blend_pixels(const float* from, std::span<const ResizeTaps> taps, int64_t channels, float* to) {
  for (const ResizeTaps& pixel : taps) {
    const float* first = from + pixel.first * channels;
    blend(pixel.weights, [=](int64_t tap) { return first + tap * channels; }, to, channels);
    to += channels;
  }
}

/// For pixels narrower than a vector. The tables have a row of `length` for each tap, and a weight of 0 for none.
void blend_elements(const float* from, std::span<const int32_t> places, const float* weights, int64_t length,
                    float* to) {
  for (int64_t start = 0; start < length; start += lanes) {
    F32 sum = all(-0.0F);
    for (int64_t at = start; at < std::ssize(places); at += length) {
      const F32 weight = hn::LoadU(f32, weights + at);
      const F32 x = hn::GatherIndex(f32, from, hn::LoadU(i32, places.data() + at));
      sum = hn::IfThenElse(hn::Eq(weight, all(0)), sum, hn::MulAdd(x, weight, sum));
    }
    hn::StoreU(sum, f32, to + start);
  }
}

void blend_rows(const float* const* rows, std::span<const float> weights, int64_t pixels, int64_t channels,
                Rows<float> to) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel)
    blend(weights, [=](int64_t tap) { return rows[tap] + pixel * channels; }, to.data + pixel * to.stride, channels);
}

}  // namespace
}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::kernels {
namespace {

constexpr int64_t elements_per_thread = 8 << 10;
constexpr int64_t narrowest_pixel = 4;

int64_t most_taps(std::span<const ResizeTaps> all) {
  return std::ssize(std::ranges::max_element(all, {}, [](const auto& taps) { return taps.weights.size(); })->weights);
}

/// Resamples the input's rows into a ring that holds the last few, and blends those into each row of the output.
class Resampler {
 public:
  Resampler(const Resampling& job, Isa isa)
      : job_(job),
        isa_(isa),
        ring_(most_taps(job.y)),
        row_size_(round_up(std::ssize(job.x) * job.channels, cache_line / sizeof(float))) {
    if (job.channels >= narrowest_pixel) return;
    places_.resize(most_taps(job.x) * row_size_);
    weights_.resize(places_.size());
    for (int64_t element = 0; const ResizeTaps& taps : job.x)
      for (int64_t channel = 0; channel < job.channels; ++channel, ++element)
        for (int64_t tap = 0; tap < std::ssize(taps.weights); ++tap) {
          places_[tap * row_size_ + element] = static_cast<int32_t>((taps.first + tap) * job.channels + channel);
          weights_[tap * row_size_ + element] = taps.weights[tap];
        }
  }

  void run(const float* from, Rows<float> to, Range rows) const {
    const int64_t pixels = std::ssize(job_.x);
    auto* ring = reinterpret_cast<float*>(thread_scratch(ring_ * row_size_ * int64_t{sizeof(float)}));
    std::vector<int64_t> held(ring_, -1);
    std::vector<const float*> sources(ring_);
    const bool dense = to.stride == job_.channels;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const ResizeTaps& taps = job_.y[row % std::ssize(job_.y)];
      const int64_t first = row / std::ssize(job_.y) * job_.height + taps.first;
      for (int64_t tap = 0; tap < std::ssize(taps.weights); ++tap) {
        const int64_t source = first + tap;
        float* slot = ring + source % ring_ * row_size_;
        if (std::exchange(held[source % ring_], source) != source)
          resample_row(from + source * job_.width * job_.channels, slot);
        sources[tap] = slot;
      }
      QFUSE_FOR_ISA(isa_, blend_rows)
      (sources.data(), taps.weights, dense ? 1 : pixels, job_.channels * (dense ? pixels : 1),
       {to.data + row * pixels * to.stride, to.stride});
    }
  }

 private:
  void resample_row(const float* from, float* to) const {
    if (places_.empty()) return QFUSE_FOR_ISA(isa_, blend_pixels)(from, job_.x, job_.channels, to);
    QFUSE_FOR_ISA(isa_, blend_elements)(from, places_, weights_.data(), row_size_, to);
  }

  Resampling job_;
  Isa isa_;
  int64_t ring_;
  int64_t row_size_;
  std::vector<int32_t> places_;
  std::vector<float> weights_;
};

}  // namespace

Kernel plan_resampling(const Resampling& job, Isa isa, int thread_limit) {
  const int64_t rows = job.planes * std::ssize(job.y);
  const int threads = threads_for(rows * std::ssize(job.x) * job.channels, elements_per_thread, thread_limit);
  return [=, resampler = Resampler(job, isa)](const Buffers& buffers) {
    parallel_ranges(rows, threads, [&](Range some) {
      resampler.run(reinterpret_cast<const float*>(buffers.input.data),
                    {reinterpret_cast<float*>(buffers.output.data), buffers.output.stride}, some);
    });
  };
}

}  // namespace qfuse::kernels
#endif
