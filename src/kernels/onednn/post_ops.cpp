#include "kernels/onednn/post_ops.hpp"

#include <cmath>

namespace qfuse::kernels {
namespace {

using Kind = Stage::Kind;

struct Function {
  dnnl::algorithm algorithm;
  float alpha = 0;
  float beta = 0;
};

/// oneDNN's softplus, elu and log lose all their digits near zero, and its power calls a scalar function.
std::optional<Function> function_for(Stage stage) {
  using enum dnnl::algorithm;
  const auto [kind, alpha, beta] = stage;
  // clang-format off
  switch (kind) {
    case Kind::affine: return Function{eltwise_linear, alpha, beta};
    case Kind::clamp:
      if (alpha == 0 && std::isinf(beta) && beta > 0) return Function{eltwise_relu};
      return Function{eltwise_clip, std::min(alpha, beta), beta};
    case Kind::leaky_relu: return Function{eltwise_relu, alpha};
    case Kind::sigmoid: return Function{eltwise_logistic};
    case Kind::tanh: return Function{eltwise_tanh};
    case Kind::silu: return Function{eltwise_swish, 1};
    case Kind::hard_sigmoid: return Function{eltwise_hardsigmoid, alpha, beta};
    case Kind::hard_swish: return Function{eltwise_hardswish, alpha, beta};
    case Kind::mish: return Function{eltwise_mish};
    case Kind::gelu: return Function{eltwise_gelu_erf};
    case Kind::gelu_tanh: return Function{eltwise_gelu_tanh};
    case Kind::abs: return Function{eltwise_abs};
    case Kind::sqrt: return Function{eltwise_sqrt};
    case Kind::exp: return Function{eltwise_exp};
    case Kind::power: return alpha == 2 ? std::optional(Function{eltwise_square}) : std::nullopt;
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace

PostOps::PostOps(std::span<const Stage> wanted, const dnnl::memory::desc& addend_layout) {
  constexpr int along_channels = 1 << 1;
  dnnl::post_ops chain;
  for (const Stage& stage : wanted) {
    const int argument = DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len());
    if (stage.kind == Kind::add) {
      addend = argument | DNNL_ARG_SRC_1;
      chain.append_binary(dnnl::algorithm::binary_add, addend_layout);
    } else if (stage.kind == Kind::prelu && !slopes) {
      slopes = argument | DNNL_ARG_WEIGHTS;
      chain.append_prelu(along_channels);
    } else if (const std::optional<Function> function = function_for(stage)) {
      chain.append_eltwise(function->algorithm, function->alpha, function->beta);
    } else {
      break;
    }
    ++stages;
  }
  attributes.set_post_ops(chain);
  // With oneDNN's own scratchpad, two callers could not run one primitive at once.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
}

}  // namespace qfuse::kernels
