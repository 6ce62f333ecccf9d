#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations fused_translations() { return {}; }

}  // namespace qfuse::mxnet
