#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations normalization_translations() { return {}; }

}  // namespace qfuse::mxnet
