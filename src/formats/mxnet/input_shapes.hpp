#pragma once

#include "formats/mxnet/draft.hpp"

namespace qfuse::mxnet {

/// Translates a network, for the most general inputs that it takes. A symbol does not store their shapes, so they are
/// found by trial: which rank translates at all, and which sizes the operators then demand.
/// `examples` has an entry for each input, in which a negative size is unknown.
MxnetModel translate_for_any_input(const Network& network, const std::vector<std::optional<Shape>>& examples);

}  // namespace qfuse::mxnet
