// A head that is tied to an embedding.

#include "weights/support.hpp"

using sg::update::InBackward;

TEST_CASE_TEMPLATE("a tied table has no whole gradient, and gets the bits that a whole one gives", T, float, Bf16) {
  for (const int threads : {1, 2}) {
    const Threads scope(threads);
    const Slabs slabs(on_gpu ? 48 : 16);
    const sg::AdamW rule{.lr = 0.1};
    const TiedModel<T> whole(250, 8, 4);
    for (int step = 0; step < 2; ++step) {
      sg::backward(whole.loss());
      sg::step(whole, rule);
    }
    const Values expected = weights_of<T>(whole);
    for_each_save_policy([&](const auto& save) {
      const TiedModel<T> model(250, 8, 4);
      const Profile profile;
      for (int step = 0; step < 2; ++step) step_as_planned(model.loss(), save, InBackward{rule});
      CHECK(profile.peak_bytes(Category::Gradient) <= sizeof(T) * (8 * 4 + 8));
      CHECK(weights_of<T>(model) == expected);
    });
  }
}

TEST_CASE("a tied table's gradient is right with two embeddings, a bias, clipping, and readers that keep it whole") {
  for (const int variant : {0, 1, 2, 3}) {
    INFO("variant ", variant);
    const auto train = [&](Index slab) {
      const Slabs slabs(slab);
      sg::seed(0);
      std::vector<ParameterOf<double>> model;
      for (const Shape& shape : {Shape{90, 4}, Shape{90}, Shape{4}}) model.emplace_back(TensorOf<double>::randn(shape));
      const Labels ids = Labels::from({5, 89, 5}, {3});
      TensorOf<double> x = sg::tanh(sg::embedding(model[0], ids) * model[2]);
      x = x * sg::embedding(model[0], Labels::from({0, 5, 44}, {3}));
      if (variant == 1) x = x + sg::mean(model[0], 0);
      if (variant == 2) x = x + sg::embedding(sg::detach(model[0]), ids);
      TensorOf<double> loss = sg::cross_entropy(sg::linear(x, model[0], model[1]), ids);
      if (variant == 3) loss += sg::sum(sg::embedding(model[0], ids));
      const auto update = InBackward{sg::Sgd{.lr = 1}}.clip_norm(0.5);
      const bool defers =
          printed(sg::plan(loss, RedoAll{}, update)).find("again at the turn of the embedding") != std::string::npos;
      CHECK(defers == (slab > 0 && variant == 0));
      step_as_planned(loss, RedoAll{}, update);
      return weights_of<double>(model);
    };
    CHECK(difference(train(20), train(0), 1e-12) == "");
  }
}

TEST_CASE_TEMPLATE("an embedding by itself hands over slabs of rows", T, float, Bf16) {
  const auto train = [](Index slab) {
    const Slabs slabs(slab);
    sg::seed(0);
    const Embedding<T> table(100, 8);
    const TensorOf<T> loss = sg::sum(sg::sin(table(Labels::from({99, 0, 31, 0}, {4}))));
    const InBackward update{sg::Adam{}};
    CHECK((printed(sg::plan(loss, sg::save::Keep{}, update)).find("100 columns, 30 at a time") != std::string::npos) ==
          (slab > 0));
    step_as_planned(loss, sg::save::Keep{}, update);
    return weights_of<T>(table);
  };
  CHECK(train(30) == train(0));
}
