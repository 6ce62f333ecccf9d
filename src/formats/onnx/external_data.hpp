#pragma once

#include <set>
#include <string>

#include "formats/onnx/onnx.hpp"
#include "formats/onnx/proto.hpp"

namespace qfuse::onnx {

/// Points each tensor whose elements lie in another file at those bytes, so that it reads like any other.
void attach_external_data(onnx_ModelProto* model, const DataFinder& find_data);

/// The files that the model's tensors name.
std::set<std::string> locations_in(const onnx_ModelProto* model);

}  // namespace qfuse::onnx
