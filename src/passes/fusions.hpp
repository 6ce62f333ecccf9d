#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace qfuse {

namespace fusion {
inline constexpr std::string_view conv_pad = "conv-pad";
inline constexpr std::string_view conv_batch_norm = "conv-batch-norm";
inline constexpr std::string_view conv_activation = "conv-activation";
inline constexpr std::string_view conv_add = "conv-add";
inline constexpr std::string_view add_in_place = "add-in-place";
inline constexpr std::string_view silu = "silu";
inline constexpr std::string_view activation_formula = "activation-formula";
inline constexpr std::string_view norm_formula = "norm-formula";
inline constexpr std::string_view attention = "attention";
inline constexpr std::string_view token_scales = "token-scales";
inline constexpr std::string_view merge_layers = "merge-layers";
inline constexpr std::string_view first_token = "first-token";
inline constexpr std::string_view real_tokens = "real-tokens";
inline constexpr std::string_view sink_transposes = "sink-transposes";
inline constexpr std::string_view pointwise_chain = "pointwise-chain";
inline constexpr std::string_view fold_requantize = "fold-requantize";
inline constexpr std::string_view fold_dequantize = "fold-dequantize";
inline constexpr std::string_view remove_casts = "remove-casts";
inline constexpr std::string_view fold_casts = "fold-casts";
inline constexpr std::string_view int8_reshape = "int8-reshape";
inline constexpr std::string_view int8_pool = "int8-pool";
inline constexpr std::string_view int8_concat = "int8-concat";
inline constexpr std::string_view skip_pixels = "skip-pixels";
inline constexpr std::string_view winograd = "winograd";
inline constexpr std::string_view reshape_view = "reshape-view";
inline constexpr std::string_view concat_in_place = "concat-in-place";
/// Only ever declined: it has no switch, since a file's Q/DQ pairs ask for it.
inline constexpr std::string_view int8_layer = "int8-layer";
}  // namespace fusion

struct FusionInfo {
  std::string_view name;
  std::string_view summary;
};

/// Everything that can be switched off by name.
std::span<const FusionInfo> fusions();

class Switches {
 public:
  Switches() = default;
  /// Takes names of fusions, or "all". Refuses any other name.
  explicit Switches(const std::vector<std::string>& disabled);

  bool allows(std::string_view fusion) const { return !disabled_.contains(fusion); }

 private:
  std::set<std::string_view> disabled_;
};

}  // namespace qfuse
