#include "support/support.hpp"

using sg::save::Keep;
using sg::save::Recompute;
using sg::update::InBackward;
using Exact = TensorOf<double>;

namespace {

constexpr Index wide = 12;

struct Layers {
  Linear<double> up{5, wide};
  Linear<double> gate{5, wide};
  BatchNorm<double> norm{wide};
  Linear<double> down{wide, 3};
  ParameterOf<double> x{Exact::randn({2, 3, 5})};
  ParameterOf<double> per_row{Exact::randn({2, 3, 1})};
  ParameterOf<double> in_out{Exact::randn({5, wide})};
  ParameterOf<double> out_in{Exact::randn({wide, 5})};
  Labels labels = Labels::from({0, 11, -100, 4, 5, 4}, {2, 3});

  void fields(auto&& visit) {
    visit("up", up);
    visit("gate", gate);
    visit("norm", norm);
    visit("down", down);
    visit("x", x);
    visit("per_row", per_row);
    visit("in_out", in_out);
    visit("out_in", out_in);
  }
};

using Wiring = std::function<Exact(Layers&)>;

/// Checks that the plan says `expected`, and that a read and two steps in slabs match those without.
void check_in_slabs(const std::string& expected, const Wiring& model) {
  INFO(expected);
  const auto run = [&](auto train) {
    sg::seed(1);
    Layers layers;
    Values all = values_of(model(layers));
    for (int step = 0; step < 2; ++step)
      train(sg::sum(sg::sin(model(layers))), layers, sg::Sgd{.lr = 0.1, .momentum = 0.5});
    append_values(all, weights_of<double>(layers));
    return all;
  };
  for_each_policy_pair([&](auto train) {
    const Values whole = run(train);
    for (const auto& [width, workers] : {std::pair{5, 1}, {1, 2}, {2, 3}}) {
      const Slabs slabs(width);
      const Threads threads(workers);
      CHECK(difference(run(train), whole, 1e-11) == "");
    }
  });
  const Slabs slabs(5);
  Layers layers;
  const std::string plan = printed(sg::plan(sg::sum(model(layers)), Keep{}, InBackward{sg::Sgd{}}));
  CHECK_MESSAGE(plan.find(expected) != std::string::npos, plan);
}

/// Sgd, but it wants each gradient whole.
struct WholeSgd : sg::Sgd {
  static constexpr bool takes_slabs = false;
};

}  // namespace

TEST_CASE("column-wise ops between two products stream") {
  check_in_slabs("linear -> linear: 12 columns, 5 at a time", [](Layers& m) { return m.down(m.up(m.x)); });
  check_in_slabs("linear -> elementwise -> moments -> batch_norm -> dropout -> linear:",
                 [](Layers& m) { return m.down(sg::dropout(m.norm(sg::swish(m.up(m.x))), 0.3)); });
  check_in_slabs("linear -> linear -> elementwise -> linear:", [](Layers& m) {
    const Exact gate = m.gate(m.x);
    return m.down(sg::swish(gate) * m.up(m.x) * m.per_row);
  });
  check_in_slabs("matmul -> elementwise -> matmul:", [](Layers& m) {
    return Exact(sg::matmul(sg::gelu(sg::matmul(m.x, m.in_out) + m.up.bias), m.out_in) + m.x);
  });
  check_in_slabs("linear -> elementwise -> elementwise -> linear:", [](Layers& m) {
    const Exact z = m.up(m.x);
    return m.down(z * Exact(sg::tanh(z)) + sg::reshape(z, {1, 2, 3, wide}));
  });
  check_in_slabs("linear -> elementwise -> linear:", [](Layers& m) {
    m.norm.training = false;
    return m.down(m.norm(m.up(m.x)));
  });
}

TEST_CASE("frozen, tied and low-rank weights stream") {
  check_in_slabs("linear -> elementwise -> linear:", [](Layers& m) {
    sg::set_trainable(m.up, false);
    sg::set_trainable(m.down, false);
    return m.down(sg::relu(m.up(m.x)));
  });
  check_in_slabs("linear -> elementwise -> matmul:",
                 [](Layers& m) { return sg::matmul(sg::tanh(m.up(m.x)), m.up.weight); });
  check_in_slabs("linear -> matmul -> elementwise -> linear:", [](Layers& m) {
    const Exact base = m.up(m.x);
    return m.down(sg::tanh(base + 0.5 * sg::matmul(sg::matmul(m.x, sg::slice(m.out_in, 0, 0, 5)), m.in_out)));
  });
}

TEST_CASE("a head streams into cross-entropy with every option") {
  for (const sg::Reduction reduction : {sg::Reduction::Mean, sg::Reduction::Sum, sg::Reduction::None}) {
    check_in_slabs("linear -> cross_entropy:",
                   [=](Layers& m) { return sg::cross_entropy(m.up(m.x), m.labels, {reduction, -100, 0.1}); });
  }
  check_in_slabs("matmul -> elementwise -> cross_entropy:", [](Layers& m) {
    const Exact mask = Exact::from(Values{0, -inf, -inf, -inf, 0, 0, 0, 0, 0, 0, 0, 0}, {wide});
    return sg::cross_entropy(sg::matmul(m.x, m.in_out) / 2 + mask, m.labels);
  });
}

TEST_CASE("a streamed mean does not depend on the slab, and bad labels are still refused") {
  for (const Index slab : {1, 2, 5, 64}) {
    const Slabs slabs(slab);
    const double third = std::log(3.0);
    const Parameter x(Tensor::from(Values{0, 0, third, third, 0}, {5, 1}));
    const Parameter w(Tensor::from({0, 1}, {2, 1}));
    const auto step = [&](const Labels& labels) {
      return sg::backward(sg::cross_entropy(sg::linear(x, w), labels), Recompute{}, InBackward{sg::Sgd{.lr = 1}})
          .item();
    };
    CHECK(step(Labels::full({5}, -100)) == 0);
    CHECK_FAILS(ValueError, "label 2 is out of range", step(Labels::full({5}, 2)));
    CHECK_CLOSE(w, 0, {0, 1});
    CHECK(step(Labels::from({0, -100, 0, 0, -100}, {5})) == Approx(1.155245));
    CHECK_CLOSE(x, 1e-6, {-0.5 / 3, 0, third - 0.25, third - 0.25, 0});
  }
}

TEST_CASE("a chain that cannot stream is still right, and the plan says why") {
  check_in_slabs("into linear: linear [6, 12] has another reader", [](Layers& m) {
    const Exact z = m.up(m.x);
    return Exact(m.down(sg::swish(z)) * sg::mean(z));
  });
  check_in_slabs("softmax [2, 3, 12] does not work column by column",
                 [](Layers& m) { return m.down(sg::softmax(m.up(m.x))); });
  check_in_slabs("is read through a view",
                 [](Layers& m) { return m.down(sg::reshape(sg::transpose(m.up(m.x), 0, 2), {6, 12})); });
  Layers m;
  CHECK(printed(sg::plan(sg::sum(m.down(m.up(m.x))))).find("[6, 12] into linear: it is narrower than two slabs") !=
        std::string::npos);
  const Slabs slabs(5);
  const Exact hidden = m.up(m.x);
  CHECK(printed(sg::plan(sg::keeping(sg::sum(m.down(hidden)), hidden))).find("is kept as a result") !=
        std::string::npos);
  Exact deep = hidden;
  for (int i = 0; i < 40; ++i) deep = sg::sin(deep);
  CHECK(printed(sg::plan(sg::sum(m.down(deep)))).find("more than 32") != std::string::npos);
}

TEST_CASE("a weight outside a chain is updated slab by slab") {
  check_in_slabs("linear (its weight's gradient only): 12 columns", [](Layers& m) { return sg::softmax(m.up(m.x)); });
  check_in_slabs("linear (its weight's gradient only): 12 columns",
                 [](Layers& m) { return m.down(sg::sin(m.up.bias)); });
  check_in_slabs("embedding (its weight's gradient only)",
                 [](Layers& m) { return sg::embedding(m.in_out, Labels::from({4, 0, 4}, {3})); });

  const Slabs slabs(on_gpu ? 256 : 0);
  const auto gradient_peak = [](const auto& rule) {
    const Linear<> layer(100, 2000, {.bias = false});
    const Profile profile;
    sg::backward(sg::sum(layer(Tensor::randn({4, 100}))), Keep{}, InBackward{rule}.clip_norm(1));
    return profile.peak_bytes(Category::Gradient);
  };
  CHECK(gradient_peak(sg::AdamW{}) == 0);
  CHECK(gradient_peak(WholeSgd{}) == sizeof(float) * 100 * 2000);
}

TEST_CASE("the policy decides only whether the first product's output is stored, and a read stores nothing") {
  const Slabs slabs(on_gpu ? 256 : 0);
  constexpr Index width = 4096;
  constexpr std::size_t row = sizeof(float) * width;
  const Linear<> up(256, width);
  const BatchNorm<> norm(width);
  const Linear<> down(width, 1);
  const Tensor x = Tensor::randn({128, 256});
  const auto activations = [&](auto save, bool read_first) {
    const Profile profile;
    const Tensor z = up(x);
    const Tensor logits = down(norm(z * sg::sigmoid(z)));
    if (read_first) sg::compute(logits);
    sg::backward(sg::bce_with_logits(logits, Tensor::ones({128, 1})), save, InBackward{sg::Sgd{}});
    CHECK(profile.peak_bytes(Category::Gradient) == sizeof(float));
    CHECK(profile.peak_bytes(Category::AutogradDetail) <= sizeof(float) * 129);
    return profile.peak_bytes(Category::Activation) / row;
  };
  // In rows: z has 128, and the moments 2.
  CHECK(activations(Keep{}, false) == 130);
  CHECK(activations(Recompute{}, false) == 2);
  CHECK(activations(Recompute{}, true) == 2);
  // The logits are kept, so the chain runs forward once.
  const Profile profile;
  sg::backward(sg::mse(down(sg::relu(up(x))), Tensor::ones({128, 1})), Recompute{});
  CHECK(profile.bytes_after_forward(Category::Activation) == sizeof(float) * (128 + 1));
}

TEST_CASE("the input of a frozen product is not saved for a chain that stores its output") {
  const Linear<> first(8, 64);
  const Linear<> up(64, 2000);
  const Linear<> down(2000, 1);
  sg::set_trainable(first, false);
  sg::set_trainable(up, false);
  const Profile profile;
  sg::backward(sg::sum(down(sg::relu(up(first(Tensor::randn({4, 8})))))));
  CHECK(profile.bytes_after_forward(Category::Activation) == sizeof(float) * (4 * 2000 + 1));
}

TEST_CASE("the headline models are planned in little more than their weights, with nothing allocated") {
  const Threads threads(2);
  const InBackward update{sg::Sgd{}};
  const Linear<> head(768, 50'257, {.bias = false});
  const Parameter hidden(Tensor::randn({2048, 768}));
  const std::size_t given = sizeof(float) * 768 * (50'257 + 2048);
  const std::size_t rows_that_count = sizeof(float) * 768 * 2048;
  CHECK(sg::plan(sg::cross_entropy(head(hidden), Labels::zeros({2048})), Recompute{}, update).peak_bytes <
        given + rows_that_count + (on_gpu ? 84 : 16) * mebibyte);

  examples::Wide<float, Device> model(1 << 19);
  const Tensor loss = sg::bce_with_logits(model(Tensor::randn({128, 256})), Tensor::ones({128, 1}));
  CHECK(sg::plan(loss, Recompute{}, update).peak_bytes < (on_gpu ? 626 : 532) * mebibyte);
  CHECK(sg::plan(loss, Keep{}, update).peak_bytes < (on_gpu ? 882 : 790) * mebibyte);
  CHECK(live_bytes() == 0);
}

TEST_CASE("slabs stay small beside the weight on many threads, and for very tall columns") {
  const Threads threads(16);
  const InBackward update{sg::Sgd{}};
  const auto extra = [&](const Tensor& loss, const Parameter& weight) {
    return static_cast<double>(sg::plan(loss, Recompute{}, update).peak_bytes) /
               static_cast<double>(weight.size() * sizeof(float)) -
           1;
  };
  const Linear<> layer(4096, 4096);
  CHECK(extra(sg::mean(layer(Tensor::ones({16, 4096}))), layer.weight) < (on_gpu ? 0.51 : 0.08));
  const Embedding<> table(50'257, 1024);
  CHECK(extra(sg::mean(table(Labels::zeros({16}))), table.weight) < (on_gpu ? 0.26 : 0.04));
}
