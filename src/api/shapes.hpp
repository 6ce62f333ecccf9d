#pragma once

#include <vector>

#include "api/model.hpp"

namespace qfuse {

/// A shape for each input, for jobs that have no data. What the load options leave open is taken from an input with the
/// same dynamic size, then from the stored preprocessing; a dynamic batch is 1. Refuses to guess any other size.
std::vector<Shape> input_shapes(const Model& model);

}  // namespace qfuse
