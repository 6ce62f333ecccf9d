#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations attention_translations() { return {}; }

}  // namespace qfuse::mxnet
