#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <span>

#include "base/epilogue.hpp"

namespace qfuse::kernels {

/// The first stages of an epilogue, as oneDNN's post-operations.
struct PostOps {
  dnnl::primitive_attr attributes;
  /// How many they are: all up to the first that oneDNN lacks, or computes badly.
  size_t stages = 0;
  /// The primitive's arguments for these tensors, if it takes them.
  std::optional<int> addend;
  std::optional<int> slopes;

  PostOps(std::span<const Stage> wanted, const dnnl::memory::desc& addend_layout);
};

}  // namespace qfuse::kernels
