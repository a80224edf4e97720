#include <memory>

#include "support/support.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include <slimgrad/dlpack.hpp>
#endif

#ifdef SLIMGRAD_SANITIZED
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace {

sg::detail::Buffer counting(int count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return uploaded(values);
}

}  // namespace

TEST_CASE("a borrowed Tensor reads the memory where it is, at any strides") {
  const auto memory = counting(24);
  const float* const data = memory.as<float>();
  const std::size_t before = live_bytes();
  const Tensor whole = Tensor::borrow(data, {4, 6});
  const Tensor columns = Tensor::borrow(data + 1, {2, 3}, Shape{1, 7});
  CHECK(live_bytes() == before);
  CHECK(whole.view().data() == data);
  CHECK(columns.view().data() == data + 1);
  CHECK(columns.view().stride(1) == 7);
  CHECK(sg::sum(whole).item() == 276);
  CHECK_CLOSE(columns, 0, ({1, 8, 15, 2, 9, 16}));
  CHECK_CLOSE(sg::reshape(columns, {6}), 0, ({1, 8, 15, 2, 9, 16}));
  CHECK_CLOSE(sg::matmul(columns, sg::transpose(columns, 0, 1)), 0, ({290, 314, 314, 341}));
  CHECK_CLOSE(sg::grad(columns * columns, columns), 0, ({2, 16, 30, 4, 18, 32}));
  CHECK_CLOSE(Tensor::borrow(data + 5, {}), 0, ({5}));
  CHECK_CLOSE(Tensor::borrow(data, {1, 2}, Shape{0, 3}), 0, ({0, 3}));
  CHECK(values_of(Tensor::borrow(nullptr, {0, 3})).empty());
  const auto ids = uploaded(std::vector<std::int64_t>{3, -1, 0});
  CHECK_CLOSE(sg::sum(sg::embedding(whole, Labels::borrow(ids.as<std::int64_t>(), {2}, Shape{2})), 1), 0, ({123, 15}));
}

TEST_CASE("nothing writes to borrowed memory") {
  const auto memory = counting(4);
  const auto borrowed = [&] { return Tensor::borrow(memory.as<float>(), {4}); };
  for_each_policy_pair([&](auto train) {
    const Parameter w(borrowed());
    const Parameter other(sg::detach(borrowed()));
    const Profile profile;
    train(sg::sum(sg::exp(borrowed()) * w * other), w, sg::Sgd{.lr = 1});
    CHECK(values_of(w)[0] == 0);
    CHECK(values_of(w)[1] < 0);
  });
  CHECK(downloaded(memory.as<float>(), 4) == std::vector<float>{0, 1, 2, 3});
}

TEST_CASE("the owner is released with the last Tensor that could read the memory") {
  auto owner = std::make_shared<sg::detail::Buffer>(counting(3));
  const std::weak_ptr<const void> watch = owner;
  const Parameter w(vector_of({1, 1, 1}));
  Tensor loss = sg::sum(Tensor::borrow(owner->as<float>(), {3}, owner) * w);
  owner = nullptr;
  CHECK(!watch.expired());
  loss = sg::backward(loss);
  CHECK(watch.expired());
  CHECK(loss.item() == 3);
}

TEST_CASE("borrow refuses what it cannot read") {
  const auto memory = counting(8);
  const float* const data = memory.as<float>();
  CHECK_FAILS(ValueError, "must not be null", Tensor::borrow(nullptr, {2}));
  CHECK_FAILS(ValueError, "aligned for float", Tensor::borrow(reinterpret_cast<const float*>(memory.byte(1)), {1}));
  CHECK_FAILS(ShapeError, "one for each axis", Tensor::borrow(data, {2, 2}, Shape{1}));
  for (const Shape& strides : {Shape{2, -1}, Shape{0, 1}, Shape{1, 1}})
    CHECK_FAILS(ShapeError, "copy it first", Tensor::borrow(data, {2, 2}, strides));
  CHECK_FAILS(ShapeError, "too large", Tensor::borrow(data, {3}, Shape{INT64_MAX}));
  const float on_host = 1;
  if (on_gpu) CHECK_FAILS(ValueError, "not to the memory of GPU", Tensor::borrow(&on_host, {}));
}

TEST_CASE("under AddressSanitizer or in a DetectAnomaly, a later write is found") {
  std::optional<sg::DetectAnomaly> detect;
  if (!sanitized) detect.emplace();
  const auto memory = counting(4);
  const Tensor even = Tensor::borrow(memory.as<float>(), {2}, Shape{2});
  const float other = 9;
  Backend::upload(&other, memory.as<float>() + 1, sizeof(other));
  CHECK(sg::sum(even).item() == 2);
  Backend::upload(&other, memory.as<float>() + 2, sizeof(other));
  CHECK_FAILS(StaleError, "has changed since it was borrowed", sg::sum(even).item());
  CHECK_FAILS(StaleError, "has changed since it was borrowed", even.to_vector());
}

#ifdef SLIMGRAD_SANITIZED
TEST_CASE("AddressSanitizer reports borrowed memory that was freed") {
  std::FILE* const report = std::tmpfile();
  const pid_t child = fork();
  if (child == 0) {
    dup2(fileno(report), STDERR_FILENO);
    const Tensor dangling = Tensor::borrow(std::vector<float>(100).data(), {100});
    _exit(static_cast<int>(sg::sum(dangling).item()));
  }
  waitpid(child, nullptr, 0);
  std::string said(1000, ' ');
  CHECK(pread(fileno(report), said.data(), said.size(), 0) > 0);
  CHECK(said.find("heap-use-after-free") != std::string::npos);
  std::fclose(report);
}
#endif

TEST_CASE("a view keeps a computed value alive, and nothing changes it") {
  Tensor x = vector_of({1, 2}) * 2;
  const auto view = x.view();
  const Parameter w(std::move(x));
  sg::backward(sg::sum(w), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 1}});
  CHECK(downloaded(view.data(), 2) == std::vector<float>{2, 4});
  const auto total = sg::sum(TensorOf<Bf16>::ones({3})).view();
  CHECK(static_cast<float>(downloaded(total.data(), 1)[0]) == 3);
}

TEST_CASE("Eigen's matrices, blocks and maps are borrowed in any order") {
  Eigen::MatrixXf matrix(2, 3);
  matrix << 1, 2, 3, 4, 5, 6;
  CHECK(sg::borrow(matrix).view().data() == matrix.data());
  CHECK(sg::borrow(matrix).view()(1, 2) == 6);
  CHECK(sg::to_eigen(sg::borrow(matrix)) == matrix);
  CHECK(sg::to_eigen(sg::borrow(matrix.transpose())) == matrix.transpose());
  CHECK(sg::to_eigen(sg::borrow(matrix.rightCols(2))) == matrix.rightCols(2));
  CHECK_CLOSE(sg::borrow(matrix.row(1)), 0, ({4, 5, 6}));
  CHECK_CLOSE(sg::borrow(Eigen::Map<const Eigen::VectorXf, 0, Eigen::InnerStride<3>>(matrix.data(), 2)), 0, ({1, 5}));
}

#if __has_include(<dlpack/dlpack.h>)
TEST_CASE("a DLPack tensor is borrowed, and its deleter is called once") {
  const auto memory = counting(8);
  std::int64_t shape[] = {2, 2};
  std::int64_t strides[] = {1, 4};
  int deleted = 0;
  DLManagedTensor managed{{memory.data(), {on_gpu ? kDLCUDA : kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 4},
                          &deleted,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  {
    const Tensor doubled = sg::borrow<float, Device>(&managed) * 2;
    CHECK_CLOSE(doubled, 0, ({2, 10, 4, 12}));
    CHECK(deleted == 0);
  }
  CHECK(deleted == 1);
  CHECK_FAILS(ValueError, "32 bits and 1 lanes, but double", sg::borrow<double, Device>(&managed));
  CHECK(deleted == 2);
  managed.dl_tensor.strides = nullptr;
  CHECK_CLOSE((sg::borrow<float, Device>(managed.dl_tensor)), 0, ({1, 2, 3, 4}));
  managed.dl_tensor.device.device_type = kDLMetal;
  CHECK_FAILS(ValueError, "a device of type 8", sg::borrow<float, Device>(managed.dl_tensor));
}
#else
TEST_CASE("a DLPack tensor is borrowed" * doctest::skip()) {}
#endif
