#include "api/convert.hpp"

namespace qfuse {

Conversion convert(const Model& model, const std::filesystem::path& output) {
  return {model.inputs(), model.outputs(), model.save(output)};
}

}  // namespace qfuse
