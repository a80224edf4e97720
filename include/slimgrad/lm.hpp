#pragma once

// Language models: loading, text, data, fine-tuning, generation and export. It is written on the public interface, and
// needs nlohmann/json, ICU and libcsv, which the CMake target slimgrad::lm links.

#include "slimgrad/lm/evaluate.hpp"
#include "slimgrad/lm/finetune.hpp"
#include "slimgrad/lm/generate.hpp"
#include "slimgrad/lm/save.hpp"
