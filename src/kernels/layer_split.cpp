#include "kernels/layer_split.hpp"

namespace qfuse::kernels {

// Threads that share out the pixels each read all the weights, and keep their activations from layer to layer.
// Threads that share out the panels each read all the activations. The smaller of the two is what they both read.
LayerSplit::LayerSplit(const LayerLoad& load, int threads, int64_t tasks) : load_(load), threads_(threads) {
  const int64_t fewest_parts =
      std::max(ceil_div(load.pixels * load.cached_bytes, cache_budget), ceil_div(load.pixels, max_task_pixels));
  const bool by_pixels = load.weight_bytes < load.pixels * load.pixel_bytes;
  const int64_t wanted = by_pixels ? round_up(std::max(fewest_parts, tasks), threads)
                                   : std::max(fewest_parts, ceil_div(tasks, load.panels));
  pixel_parts_ = std::min(wanted, ceil_div(load.pixels, load.tile_rows));
  panel_parts_ = std::min(load.panels, std::max(load.fewest_panel_parts, ceil_div(tasks, pixel_parts_)));
  panels_outermost_ = !by_pixels && fewest_parts == 1;
}

}  // namespace qfuse::kernels
