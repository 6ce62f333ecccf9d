#include "ops/later_opsets.hpp"

#include "ops/element_type.hpp"
#include "ops/registry.hpp"

namespace qfuse::ops {

int64_t opset_needed(const Node& node) {
  const std::string_view name = node.op.name();
  if (name == "BitCast" || name == "CumProd") return 26;
  if (name == "BitShift" && is_signed_integer(node.output()->type.dtype)) return 28;
  if ((name == "GatherND" || name == "ScatterND") && node.input(1)->type.dtype == DType::i32) return 29;
  if (name == "Expm1" || name == "LinearAttention" || name == "Log1p" || name == "LogCumSumExp") return 29;
  return opset;
}

}  // namespace qfuse::ops
