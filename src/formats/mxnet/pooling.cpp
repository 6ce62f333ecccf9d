#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations pooling_translations() { return {}; }

}  // namespace qfuse::mxnet
