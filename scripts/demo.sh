#!/usr/bin/env bash
# Installs what is missing, then builds and runs examples/memory_policies.cpp. Arguments go to the example.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

install_missing
build release memory_policies
exec build/release/examples/memory_policies --profile build/memory "$@"
