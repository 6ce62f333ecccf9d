#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations quantized_translations() { return {}; }

}  // namespace qfuse::mxnet
