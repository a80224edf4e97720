// Direct preference optimisation (Rafailov et al., 2023), as a training loop of your own. Each record has a `prompt`, a
// `chosen` answer and a `rejected` one.
//
//   dpo HuggingFaceTB/SmolLM2-135M-Instruct examples/preferences.csv preferred

#include <exception>
#include <iostream>
#include <slimgrad/lm.hpp>
#include <vector>

namespace sg = slimgrad;

namespace {

/// The log-probability of a record's answer. The loss is its mean negative, and never holds the logits.
sg::Tensor<> log_probability(const sg::lm::Model<>& model, const sg::lm::Record& record) {
  const sg::lm::Sequence shifted{{record.ids.begin(), record.ids.end() - 1},
                                 {record.labels.begin() + 1, record.labels.end()}};
  const sg::lm::Batch batch({{shifted}});
  return model.loss(batch) * -batch.tokens();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: dpo MODEL DATA OUT\n";
    return 2;
  }
  const auto model = sg::lm::load(argv[1], {.lora = {{.rank = 8}}});
  const auto chosen = sg::lm::read_dataset(argv[2], model.tokenizer(), {.fields = {"prompt", "chosen"}});
  const auto rejected = sg::lm::read_dataset(argv[2], model.tokenizer(), {.fields = {"prompt", "rejected"}});
  const auto margin = [&](sg::Index i) -> sg::Tensor<> {
    return log_probability(model, chosen[i]) - log_probability(model, rejected[i]);
  };

  // New adapters change nothing, so for now the model is its own reference, and no second copy is needed.
  std::vector<float> reference(chosen.size());
  for (sg::Index i = 0; i < chosen.size(); ++i) reference[i] = margin(i).item();

  constexpr double beta = 0.1;
  const sg::AdamW adamw{.lr = 2e-4};
  for (int epoch = 1; epoch <= 3; ++epoch) {
    double total = 0;
    for (sg::Index i = 0; i < chosen.size(); ++i)
      total += sg::backward(sg::softplus((reference[i] - margin(i)) * beta), sg::save::Recompute{},
                            sg::update::InBackward{adamw})
                   .item();
    std::cout << "epoch " << epoch << "  loss " << total / static_cast<double>(chosen.size()) << '\n';
  }
  sg::lm::save(model, argv[3]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
