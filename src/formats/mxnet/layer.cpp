#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations layer_translations() { return {}; }

}  // namespace qfuse::mxnet
