#pragma once

#include <span>
#include <vector>

#include "kernels/gemm.hpp"
#include "kernels/int8_layer.hpp"

namespace qfuse::kernels {

/// A convolution's weights, cut into panels of output channels in the layout that a GemmKernel reads.
struct Panels {
  /// The first of a quad's four activations. Where `straddles` is set, the others may be in the following pixels.
  struct Source {
    int32_t y;
    int32_t x;
    int32_t channel;
  };

  struct Panel {
    Range channels;
    const int8_t* weights;
    /// Its quads, as a range of `sources`. Panels that read the same quads in the same order share it.
    Range quads;
  };

  std::vector<Panel> panels;
  std::vector<Source> sources;
  /// For each channel, what its sum starts from.
  std::span<int32_t> start;
  /// Whether quads run on from one pixel into the next, which spares a first layer's three channels a fourth.
  bool straddles = false;
  int64_t weight_bytes = 0;
};

Panels pack_panels(const Int8Weights& weights, const GemmKernel& kernel, PageHeap& heap);

}  // namespace qfuse::kernels
