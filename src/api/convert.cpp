#include "api/convert.hpp"

namespace qfuse {

Conversion convert(const Model& model, const std::filesystem::path& output, bool external_data) {
  return {model.inputs(), model.outputs(), model.save(output, external_data)};
}

}  // namespace qfuse
