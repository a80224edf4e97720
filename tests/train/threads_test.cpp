// tests/packaging/check.sh also runs this file under ThreadSanitizer.

#include <thread>

#include "support/support.hpp"

TEST_CASE("separate models train on separate threads, from shared data") {
  const Tensor data = Tensor::randn({8, 16});
  const auto train = [&](Values& result) {
    sg::seed(1);
    const ResidualNet model(3, 16, 32);
    const Slabs slabs(8);
    const sg::update::InBackward update{sg::Adam{}};
    for (int step = 0; step < 20; ++step) {
      sg::backward(sg::mse(model(sg::dropout(data, 0.1)), data), sg::save::Recompute{}, update);
      const Profile profile;
      sg::backward(sg::mse(model(data), data), StoreAll{}, update.clip_norm(1));
      sg::trim<Device>();
    }
    result = weights_of(model);
  };
  Values results[3];
  std::thread first(train, std::ref(results[0]));
  std::thread second(train, std::ref(results[1]));
  first.join();
  second.join();
  train(results[2]);
  CHECK(results[0] == results[2]);
  CHECK(results[1] == results[2]);
}
