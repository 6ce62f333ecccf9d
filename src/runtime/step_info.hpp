#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace qfuse {

/// One step of a run, as users see it.
struct StepInfo {
  /// The main operator in lower case: "conv", "quantize", "reorder".
  std::string op;
  /// What computes it. "view" and "in place" move no bytes; "plain" is the slow evaluation in src/ops.
  std::string kernel;
  /// The type of the arithmetic: "int8", "f32".
  std::string dtype;
  /// The file's nodes that the step covers.
  std::vector<std::string> nodes{};
  int64_t macs = 0;
  /// The fusions that made it, by the names that switch them off.
  std::vector<std::string> fusions{};
  /// The type that it writes: "uint8[1, 64, 56, 56]".
  std::string output{};
};

}  // namespace qfuse
