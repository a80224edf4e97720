#!/usr/bin/env bash
# Prints a program whose model function chains $1 operations, for checking how the cost of compiling grows.
functions=(tanh swish sin softplus relu)
echo '#include <slimgrad/slimgrad.hpp>'
echo 'namespace sg = slimgrad;'
echo 'sg::Tensor<> model(const sg::Tensor<>& x0, const sg::Parameter<>& w) {'
for ((i = 1; i <= $1; ++i)); do
  case $((i * i % 7 % 3)) in
    0) echo "  auto x$i = x$((i - 1)) * w;" ;;
    1) echo "  auto x$i = sg::${functions[i % 5]}(x$((i - 1)));" ;;
    2) echo "  auto x$i = x$((i - 1)) + $i;" ;;
  esac
done
echo "  return x$1;"
echo '}'
