#include "formats/mxnet/translations.hpp"

#include "formats/samples/parse.hpp"

namespace qfuse::mxnet {

const Translation* find_translation(std::string_view op) {
  static const auto by_name = [] {
    std::map<std::string_view, Translation> table;
    for (const auto family :
         {activation_translations, attention_translations, creation_translations, detection_translations,
          elementwise_translations, fused_translations, image_translations, indexing_translations, layer_translations,
          normalization_translations, pooling_translations, product_translations, quantized_translations,
          recurrent_translations, reduction_translations, reshape_translations, sequence_translations,
          shape_translations, unary_translations})
      for (const Translation& translation : family())
        for (const std::string_view name : split(translation.names, " "))
          require(table.emplace(name, translation).second, "the operator {} is listed twice", name);
    return table;
  }();
  const auto found = by_name.find(op);
  return found == by_name.end() ? nullptr : &found->second;
}

}  // namespace qfuse::mxnet
