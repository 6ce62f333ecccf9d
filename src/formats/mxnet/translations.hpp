#pragma once

#include <functional>
#include <limits>

#include "formats/mxnet/builder.hpp"

namespace qfuse::mxnet {

/// How one of MXNet's operators is spelt in ONNX's.
struct Translation {
  /// Its name and its aliases, with spaces between them.
  std::string_view names;
  /// Returns the outputs.
  std::function<Values(Builder&)> translate;
  /// Any further inputs serve only training, and need not exist.
  size_t used_inputs = std::numeric_limits<size_t>::max();
};

using Translations = std::vector<Translation>;

/// Lets a function with one output stand in a table.
template <class Function>
auto single(const Function& function) {
  return [function](Builder& b) { return Values{function(b)}; };
}

// Each family's table is in the file of its name.
Translations activation_translations();
Translations attention_translations();
Translations creation_translations();
Translations detection_translations();
Translations elementwise_translations();
Translations fused_translations();
Translations image_translations();
Translations indexing_translations();
Translations layer_translations();
Translations normalization_translations();
Translations pooling_translations();
Translations product_translations();
Translations quantized_translations();
Translations recurrent_translations();
Translations reduction_translations();
Translations reshape_translations();
Translations sequence_translations();
Translations shape_translations();
Translations unary_translations();

/// Null for an operator that is not supported.
const Translation* find_translation(std::string_view op);

}  // namespace qfuse::mxnet
