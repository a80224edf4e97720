#pragma once

// The headers whose entry points training.cpp defines.

#include "slimgrad/optim/adafactor.hpp"
#include "slimgrad/optim/adamw8bit.hpp"
#include "slimgrad/optim/sgd.hpp"
#include "slimgrad/policy/data_parallel.hpp"
#include "slimgrad/policy/disk.hpp"
#include "slimgrad/tensor/offload.hpp"
#include "slimgrad/tensor/quantize.hpp"
#include "slimgrad/tensor/transfer.hpp"
#include "slimgrad/train/detect_anomaly.hpp"
#include "slimgrad/train/plan.hpp"
