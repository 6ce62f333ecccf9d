#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations sequence_translations() { return {}; }

}  // namespace qfuse::mxnet
