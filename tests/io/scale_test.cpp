// Files with very many tensors, and models in very many files.

#include <sys/resource.h>

#include "io/support.hpp"

namespace {

struct Experts {
  std::vector<Parameter> weights;
  std::string name;

  Experts(int count, float value, std::string field) : name(std::move(field)) {
    for (int i = 0; i < count; ++i) weights.emplace_back(scalar(value));
  }

  void fields(auto&& visit) { visit(name, weights); }
};

}  // namespace

// Long names reach the size of 30,000 tensors' header in a fraction of the time.
TEST_CASE("a checkpoint's header may pass 16 MiB" * doctest::skip(sanitized)) {
  const Scratch folder;
  const Experts model(1000, 1, std::string(4000, 'w'));
  for (const Parameter& w : model.weights) sg::backward(w, sg::save::Keep{}, sg::update::InBackward{sg::AdamW{}});
  sg::io::save_checkpoint(model, folder.path / "many");
  CHECK(std::filesystem::file_size(folder.path / "many") > 17 * mebibyte);
  const Experts resumed(1000, 0, model.name);
  sg::io::load_checkpoint(resumed, folder.path / "many");
  CHECK(weights_of(resumed) == weights_of(model));
}

TEST_CASE("a model may have more shards than the process can open") {
  const Scratch folder;
  std::string index;
  Values expected;
  for (int i = 0; i < 300; ++i) {
    const std::string number = std::to_string(i);
    folder.write(file_of({{"w." + number, {}, {static_cast<float>(expected.emplace_back(i))}}}), number);
    index.append(i > 0 ? ",\"w." : "\"w.").append(number).append("\":\"").append(number) += '"';
  }
  folder.write("{\"weight_map\":{" + index + "}}", "model.safetensors.index.json");
  const Experts model(300, -1, "w");
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit few{128, before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  CHECK_NOTHROW(sg::io::load(model, folder.path));
  setrlimit(RLIMIT_NOFILE, &before);
  CHECK(weights_of(model) == expected);
}
