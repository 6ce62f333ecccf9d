#pragma once

#include "base/thread_pool.hpp"
#include "kernels/kernel.hpp"

namespace qfuse::kernels {

/// A layer that multiplies pixels by panels of weights.
struct LayerLoad {
  int64_t pixels = 0;
  /// A task's pixels start at a multiple of this.
  int64_t tile_rows = 1;
  int64_t panels = 0;
  int64_t weight_bytes = 0;
  /// Of a pixel's input and output.
  int64_t pixel_bytes = 0;
  /// What a task keeps in its cache for each pixel.
  int64_t cached_bytes = 0;
  int64_t fewest_panel_parts = 1;
};

/// The input pixels that each output pixel's window adds to those of its neighbours.
inline int64_t fresh_pixels(const Geometry& geometry) {
  return std::min(geometry.taps(), geometry.z.stride * geometry.y.stride * geometry.x.stride);
}

/// How such a layer is cut into tasks.
class LayerSplit {
 public:
  /// What a task's activations, or a layer's weights, may take of a core's second cache.
  static constexpr int64_t cache_budget = 192 << 10;

  /// Into at least `tasks`, if there is that much to cut.
  LayerSplit(const LayerLoad& load, int threads, int64_t tasks);

  bool caches_weights() const { return load_.weight_bytes <= cache_budget; }
  /// Pixels that go through all panels together, so that their inputs and outputs stay near the core.
  int64_t block() const { return caches_weights() ? small_block : max_task_pixels; }

  /// Calls `task(pixels, panels)` on the pool.
  template <class Task>
  void run(const Task& task) const {
    parallel_for(pixel_parts_ * panel_parts_, threads_, [&](int64_t index) {
      const int64_t pixel_part = panels_outermost_ ? index % pixel_parts_ : index / panel_parts_;
      const int64_t panel_part = panels_outermost_ ? index / pixel_parts_ : index % panel_parts_;
      task(split_evenly(load_.pixels, pixel_parts_, pixel_part, load_.tile_rows),
           split_evenly(load_.panels, panel_parts_, panel_part));
    });
  }

 private:
  static constexpr int64_t small_block = 192;
  static constexpr int64_t max_task_pixels = 2048;

  LayerLoad load_;
  int threads_;
  int64_t pixel_parts_ = 1;
  int64_t panel_parts_ = 1;
  /// Whether a thread's run of tasks covers some panels, rather than some pixels.
  bool panels_outermost_ = false;
};

}  // namespace qfuse::kernels
