// Compares the library's matrix product with Eigen's own, in the three layouts of a linear layer's step.

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstdio>
#include <slimgrad/slimgrad.hpp>
#include <vector>

#include "support/command_line.hpp"
#include "support/measure.hpp"

namespace sg = slimgrad;

namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

sg::View<const float> view_of(const Matrix& matrix, bool transposed) {
  const sg::View<const float> view(matrix.data(), sg::Shape{matrix.rows(), matrix.cols()});
  return transposed ? sg::detail::transposed(view) : view;
}

void compare(sg::Index rows, sg::Index columns, sg::Index depth, bool flip_a, bool flip_b) {
  const Matrix a = flip_a ? Matrix::Random(depth, rows) : Matrix::Random(rows, depth);
  const Matrix b = flip_b ? Matrix::Random(columns, depth) : Matrix::Random(depth, columns);
  Matrix c(rows, columns);
  const double gigaflop = 2e-9 * static_cast<double>(rows * columns * depth);
  std::vector<double> ours;
  std::vector<double> theirs;
  for (int i = std::clamp(static_cast<int>(60 / gigaflop), 9, 999); i > 0; --i) {
    ours.push_back(examples::seconds_of([&] {
      sg::detail::Backend<sg::Cpu>::gemm<float>(view_of(a, flip_a), view_of(b, flip_b),
                                                sg::View<float>(c.data(), sg::Shape{rows, columns}));
    }));
    theirs.push_back(examples::seconds_of([&] {
      if (flip_a) {
        c.noalias() = a.transpose() * b;
      } else if (flip_b) {
        c.noalias() = a * b.transpose();
      } else {
        c.noalias() = a * b;
      }
    }));
  }
  std::printf(" %.0f / %.0f |", gigaflop / examples::median(ours), gigaflop / examples::median(theirs));
}

void report(const examples::Options& options) {
  const int threads = options.number("--threads", 1);
  sg::compute(sg::Tensor<>::zeros({1}));  // The threads are linked in with the engine.
  sg::set_threads(threads);
  Eigen::setNbThreads(threads);
  // Eigen 5 kept 3 as its "world" version.
  std::printf("GFLOP/s, slimgrad / Eigen %s, threads: %d\n\n", EIGEN_MAJOR_VERSION >= 5 ? "5" : "3.4", threads);
  std::printf("| rows x columns x depth | A Bt | A B | At B |\n|---|---|---|---|\n");
  for (const auto& [rows, columns, depth] : std::vector<std::array<int, 3>>{{2048, 3072, 768},
                                                                            {1024, 1024, 1024},
                                                                            {1001, 333, 517},
                                                                            {128, 512, 784},
                                                                            {64, 64, 64},
                                                                            {8, 3072, 768},
                                                                            {1, 3072, 768}}) {
    std::printf("| %d x %d x %d |", rows, columns, depth);
    compare(rows, columns, depth, false, true);
    compare(rows, columns, depth, false, false);
    compare(rows, columns, depth, true, false);
    std::printf("\n");
  }
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Times matrix products beside Eigen's.", {{"--threads", "2", "for both"}}, report);
}
