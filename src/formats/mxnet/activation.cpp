#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations activation_translations() { return {}; }

}  // namespace qfuse::mxnet
