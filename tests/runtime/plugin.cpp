#include "plugin.hpp"

extern "C" [[gnu::visibility("default")]] const PluginFunctions* plugin_functions() { return &own_functions; }
