#include <numeric>

#include "support/support.hpp"

namespace {

std::string title(const std::string& type, const std::string& shape) {
  return "Tensor<" + type + (on_gpu ? ", Cuda> " : "> ") + shape + "\n";
}

}  // namespace

TEST_CASE("to_string gives the type, the shape and aligned rows") {
  const Tensor x = Tensor::from(Values{1, -2.5, 100, -not_a_number, 0.125, -inf}, {2, 3});
  CHECK(sg::to_string(x) ==
        title("float", "[2, 3]") + "[[  1.0000,  -2.5000, 100.0000],\n [     nan,   0.1250,     -inf]]");
  CHECK(sg::to_string(sg::slice(sg::transpose(x, 0, 1), 0, 1, 2) * 2, {.precision = 2}) ==
        title("float", "[1, 2]") + "[[-5.00,  0.25]]");
  CHECK(sg::to_string(Labels::from({1, 2, 3, INT64_MAX}, {2, 2, 1}) < 3) ==
        title("int64", "[2, 2, 1]") + "[[[1],\n  [1]],\n\n [[0],\n  [0]]]");
  CHECK(sg::to_string(vector_of({1e-6, 20})) == title("float", "[2]") + "[1.0000e-06, 2.0000e+01]");
  CHECK(sg::to_string(sg::sum(TensorOf<Bf16>::ones({1001}))) == title("bfloat16", "[]") + "1001.");
  CHECK(sg::to_string(Parameter(Tensor::zeros({0, 3}))) == title("float", "[0, 3]") + "[]");
  CHECK(sg::to_string(Labels::ones({5}), {.line_width = 10}) == title("int64", "[5]") + "[1, 1, 1,\n 1, 1]");
  CHECK_FAILS(ValueError, "precision is 99", sg::to_string(x, {.precision = 99}));
}

TEST_CASE("to_string shows only the ends of a large tensor, and copies no more") {
  std::vector<int> counting(2000);
  std::iota(counting.begin(), counting.end(), 0);
  const Labels x = Labels::from(counting, {40, 50});
  const Profile profile;
  CHECK(sg::to_string(sg::transpose(x, 0, 1), {.edge_items = 2}) == title("int64", "[50, 40]") +
                                                                        "[[   0,   50, ..., 1900, 1950],\n"
                                                                        " [   1,   51, ..., 1901, 1951],\n"
                                                                        " ...,\n"
                                                                        " [  48,   98, ..., 1948, 1998],\n"
                                                                        " [  49,   99, ..., 1949, 1999]]");
  CHECK(profile.peak_bytes() == 2000 * sizeof(Index));
}
