#pragma once

#include <string>
#include <utility>
#include <vector>

#include "api/model.hpp"

namespace qfuse {

/// Shapes by input name. The name may be empty where the model has one input.
using NamedShapes = std::vector<std::pair<std::string, Shape>>;

/// A shape for each input, for jobs that have no data. What `given` leaves open is taken from an input with the same
/// dynamic size, then from the stored preprocessing; a dynamic batch is 1. Refuses to guess any other size.
std::vector<Shape> input_shapes(const Model& model, const NamedShapes& given);

}  // namespace qfuse
