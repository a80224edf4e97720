#include "support/folder.hpp"
#include "support/reference.hpp"
#include "weights/support.hpp"

namespace {

Labels ids_at(Index step) { return Labels::from({step, 2 * step % 6, step, 1}, {4}); }

template <class T>
TensorOf<T> rows_loss(const ParameterOf<T>& table, Index step, bool sparse = true) {
  const TensorOf<T> rows = sg::embedding(table, ids_at(step), {.padding_idx = 1, .sparse = sparse});
  return sg::sum(sg::sin(rows * step) * rows);
}

template <class T, class Rule>
void check_sparse_rule(const std::string& name, const Rule& rule) {
  const TemporaryFolder folder;
  for (const int way : {0, 1, 2, 3}) {
    INFO(name, " in way ", way);
    const ParameterOf<T> table(reference_tensor<T>("sparse", "start"));
    if (way >= 2) sg::offload(table, folder.path);
    for (Index step = 1; step <= 5; ++step) {
      if (way % 2 == 0) {
        step_as_planned(rows_loss(table, step), sg::save::Keep{}, sg::update::InBackward{rule}.clip_norm(8));
        continue;
      }
      step_as_planned(rows_loss(table, step), sg::save::Recompute{}, sg::update::Accumulate{});
      sg::clip_grad_norm(table, 8);
      sg::step(table, rule);
    }
    CHECK(!table.has_grad());
    CHECK_CLOSE(table, (std::is_same_v<T, float> ? 2e-4 : 1e-9), (reference("sparse", name).values));
  }
}

template <class T>
Values row_of(const ParameterOf<T>& table, Index row) {
  return values_of(sg::slice(table, 0, row, row + 1));
}

}  // namespace

TEST_CASE_TEMPLATE("sparse updates agree with PyTorch's SGD and SparseAdam, clipped and offloaded", T, float, double) {
  check_sparse_rule<T>("sgd", sg::Sgd{.lr = 0.1});
  check_sparse_rule<T>("adam", sg::Adam{.lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-2});
}

TEST_CASE_TEMPLATE("only the rows that were read change, by the rule's usual step", T, float, Bf16) {
  const TemporaryFolder folder;
  const auto check = [&](const auto& rule) {
    for (const bool offloads : {false, true}) {
      const TensorOf<T> start = TensorOf<T>::randn({600, 256});
      const ParameterOf<T> table(start);
      const ParameterOf<T> dense(start);
      if (offloads) sg::offload(table, folder.path);
      // More rows than are updated at once.
      const Labels ids = Labels::arange(598, 0, -2);
      const auto train = [&](const ParameterOf<T>& weight, const Labels& rows, bool sparse) {
        step_as_planned(sg::sum(sg::embedding(weight, rows, {.sparse = sparse}) * 2), sg::save::Keep{},
                        sg::update::InBackward{rule});
      };
      for (int step = 0; step < 2; ++step) {
        train(table, ids, true);
        train(dense, ids, false);
      }
      CHECK_CLOSE(sg::embedding(table, ids), (std::is_same_v<T, float> ? 1e-5 : 0.03),
                  (values_of(sg::embedding(dense, ids))));
      const Values before = row_of(table, 4);
      train(table, Labels::from({0}, {1}), true);
      CHECK(row_of(table, 4) == before);
      CHECK(values_of(sg::slice(table, 0, 1, 600, 2)) == values_of(sg::slice(start, 0, 1, 600, 2)));
    }
  };
  check(sg::Sgd{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1});
  check(sg::AdamW{.lr = 0.2, .weight_decay = 0.5});
  check(sg::AdamW8bit{.lr = 0.2, .weight_decay = 0.5});
}

TEST_CASE("a sparse gradient takes the memory of its rows") {
  const Embedding<> table(10'000, 8, {.sparse = true});
  sg::backward(sg::sum(table(Labels::from({5, 9'999, 5}, {3}))));
  CHECK(live_bytes(Category::Gradient) == 3 * (8 * sizeof(float) + sizeof(std::int64_t)));
  CHECK(sg::sum(table.weight.grad()).item() == 24);
  sg::clear_grad(table);
  CHECK(live_bytes(Category::Gradient) == 0);
  const TemporaryFolder folder;
  const Embedding<> biases(1'000'000, 1, {.sparse = true});
  sg::offload(biases, folder.path);
  const auto step = [&] { return sg::sum(biases(Labels::from({999'999}, {1}))); };
  const sg::update::InBackward update{sg::Adam{}};
  sg::backward(step(), sg::save::Keep{}, update);
  CHECK(sg::plan(step(), sg::save::Keep{}, update).peak_bytes < live_bytes() + 1000);
}

TEST_CASE_TEMPLATE("sparse and dense terms add up in any order, in one pass or several", T, double, Bf16) {
  const TensorOf<T> start = TensorOf<T>::randn({7, 3});
  for (unsigned kinds = 0; kinds < 16; ++kinds) {
    INFO("kinds ", kinds);
    const auto train = [&](unsigned sparse) {
      const ParameterOf<T> table(start);
      const auto term = [&](Index i) { return rows_loss(table, i + 1, (sparse >> i & 1U) != 0); };
      step_as_planned(term(0), sg::save::Keep{}, sg::update::Accumulate{});
      step_as_planned(term(1), sg::save::Keep{}, sg::update::Accumulate{});
      Values all = values_of(table.grad());
      step_as_planned(term(2) + term(3), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 1}}.clip_norm(3));
      CHECK(!table.has_grad());
      append_values(all, values_of(table));
      return all;
    };
    CHECK(difference(train(kinds), train(0), std::is_same_v<T, double> ? 1e-12 : 0.05) == "");
  }
}

TEST_CASE("a sparse gradient may be empty, or wait in a group for a loss that lacks it") {
  const Parameter table(Tensor::ones({3, 2}));
  const Parameter other(scalar(1));
  const sg::Sgd rule{.lr = 1};
  for (const Labels& ids : {Labels::zeros({0}), Labels::zeros({9}), Labels::ones({9})})
    sg::backward(sg::sum(sg::embedding(table, ids, {.padding_idx = 0, .sparse = true})));
  step_as_planned(other * 2, sg::save::Keep{}, sg::update::InBackward{sg::group({table, other}, rule)});
  CHECK_CLOSE(table, 0, ({1, 1, -8, -8, 1, 1}));
  sg::backward(sg::sum(sg::embedding(table, Labels::zeros({0}), {.sparse = true})), sg::save::Keep{},
               sg::update::InBackward{rule});
  CHECK_CLOSE(table, 0, ({1, 1, -8, -8, 1, 1}));
}

TEST_CASE("a sparse step that cannot run changes nothing") {
  const Embedding<> table(1000, 8, {.sparse = true});
  const Values before = values_of(table.weight);
  const auto train = [&](const auto& rule, Index id) {
    sg::backward(sg::sum(table(Labels::from({0, id}, {2}))), sg::save::Keep{}, sg::update::InBackward{rule});
  };
  CHECK_FAILS(ValueError, "must be a whole Parameter",
              sg::embedding(sg::slice(table.weight, 0, 0, 9), Labels::ones({1}), {.sparse = true}));
  CHECK_FAILS(ValueError, "id 1000 is out of range", train(sg::Sgd{}, 1000));
  CHECK_FAILS(ValueError, "has a sparse gradient", train(sg::Adafactor{}, 1));
  CHECK_FAILS(ValueError, "a multiple of 256", train(sg::AdamW8bit{}, 1));
  sg::backward(sg::sum(table(Labels::ones({1}))));
  CHECK_FAILS(ValueError, "has a sparse gradient", sg::step(table, sg::Adafactor{}));
  CHECK(table.weight.has_grad());
  const Tensor rows = table(Labels::ones({1}));
  CHECK_FAILS(
      NonFiniteError, "is not finite",
      sg::backward(sg::sum(sg::sqrt(rows - sg::detach(rows))), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{}}));
  CHECK(values_of(table.weight) == before);
}

TEST_CASE("a checkpoint and a transfer keep a sparse gradient and the state") {
  const TemporaryFolder folder;
  const sg::Adam rule{.lr = 0.1};
  const auto finish = [&](const Embedding<>& table) {
    sg::backward(rows_loss(table.weight, 3));
    sg::step(table, rule);
    return values_of(table.weight);
  };
  Embedding<> table(7, 3);
  sg::backward(rows_loss(table.weight, 1), sg::save::Keep{}, sg::update::InBackward{rule});
  sg::backward(rows_loss(table.weight, 2));
  sg::io::save_checkpoint(table, folder.path / "sparse");
  const Values expected = finish(table);
  const Embedding<> offloaded(7, 3);
  sg::offload(offloaded, folder.path);
  sg::io::load_checkpoint(offloaded, folder.path / "sparse");
  CHECK(finish(offloaded) == expected);
  sg::nn::Embedding<double> doubles(7, 3);
  sg::io::load_checkpoint(doubles, folder.path / "sparse");
  sg::transfer(doubles, table);
  CHECK(finish(table) == expected);
}
