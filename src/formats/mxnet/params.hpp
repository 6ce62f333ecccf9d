#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/tensor.hpp"

namespace qfuse::mxnet {

/// Dense arrays by name, without "arg:" or "aux:". Unnamed ones are "arr_0", "arr_1" and so on.
using Params = std::map<std::string, Tensor>;

/// Reads a .params file of any version. The tensors own their elements.
Params read_params(const std::filesystem::path& path);

/// MXNet's number for an element type, in a .params file or a variable's `__dtype__`. Refuses an unknown one.
DType dtype_of_code(int64_t code);

}  // namespace qfuse::mxnet
