#include "lm/support.hpp"

TEST_CASE("chat gives transformers' greedy tokens, streams its text, and stops when it is told to") {
  const auto model = lm::load(lm_file("chat"));
  const auto greedy = lm_json("chat/expected.json").at("greedy").get<lm::Tokens>();
  const std::vector<lm::Message> messages{{"user", "What is the cat's name?"}};
  lm::Tokens ids;
  std::string streamed;
  const std::string text = lm::chat(model, messages, {.tokens = 8, .on_token = [&](const lm::NewToken& token) {
                                                        ids.push_back(token.id), streamed += token.text;
                                                      }});
  CHECK(ids == greedy);
  CHECK(text == streamed);
  CHECK(text == model.tokenizer().decode(greedy));

  const lm::Tokens prompt = model.tokenizer().encode(model.tokenizer().chat_template().apply(messages));
  CHECK(lm::generate(model, {prompt}, {.stop = {{greedy[0]}}})[0] == lm::Tokens{greedy[0]});
  CHECK(lm::generate(model, {prompt}, {.on_token = [](const lm::NewToken&) { return false; }})[0].size() == 1);
  CHECK(lm::generate(model, {lm::Tokens(254, 5)}, {.stop = lm::Tokens()})[0].size() == 2);
  CHECK_FAILS(ValueError, "leaves no room", lm::generate(model, {lm::Tokens(256, 5)}));
  CHECK_FAILS(ValueError, "a prompt is empty", lm::generate(model, {prompt, {}}));
  CHECK_FAILS(ValueError, "top_p 0", lm::generate(model, {prompt}, {.top_p = 0}));
}

TEST_CASE("a session reads long and unequal prompts in parts, and is stale after an update") {
  const LmFolder folder("models/llama");
  folder.patch("config.json", R"({"max_position_embeddings": 400})");
  const auto model = lm::load(folder.path);
  lm::Tokens ids;
  for (int i = 0; i < 300; ++i) ids.push_back(i * i % 19);
  const auto last_logits = [&](const lm::Tokens& row) {
    return values_of(sg::slice(model.logits(lm::Batch({{{row, row}}})), 1, std::ssize(row) - 1, std::ssize(row)));
  };
  lm::Session session(model, 302);
  CHECK_FAILS(ValueError, "a prompt is empty", session.read({{1}, {}, {1}}));
  session.read({{ids.begin(), ids.end() - 1}, {4, 7}});
  const std::vector<float> logits = session.read({{ids.back()}, {2}});
  CHECK(difference({logits.begin(), logits.begin() + 20}, last_logits(ids), 1e-4) == "");
  CHECK(difference({logits.begin() + 20, logits.end()}, last_logits({4, 7, 2}), 1e-4) == "");
  sg::backward(model.loss(lm::Batch({{{{1, 2}, {2, 3}}}})), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{}});
  CHECK_FAILS(StaleError, "has changed since the cache was made", session.read({{1}, {1}}));
}

TEST_CASE("tokens are drawn with their probabilities, after the temperature, top-k and top-p") {
  const std::vector<float> logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F),
                                  -std::numeric_limits<float>::infinity()};
  const auto shares = [&](double temperature, Index top_k, double top_p) {
    lm::detail::Sampler sampler(temperature, top_k, top_p, 1);
    Values counts(5);
    for (int i = 0; i < 4000; ++i) counts[sampler.draw(logits)] += 1.0 / 4000;
    return counts;
  };
  CHECK(difference(shares(1, 0, 1), {0.1, 0.4, 0.2, 0.3, 0}, 0.02) == "");
  CHECK(difference(shares(0.5, 0, 1), {1 / 30., 16 / 30., 4 / 30., 9 / 30., 0}, 0.02) == "");
  CHECK(difference(shares(1, 2, 1), {0, 4 / 7., 0, 3 / 7., 0}, 0.02) == "");
  CHECK(difference(shares(1, 0, 0.75), {0, 4 / 9., 2 / 9., 3 / 9., 0}, 0.02) == "");
  CHECK(difference(shares(1, 3, 0.75), {0, 4 / 7., 0, 3 / 7., 0}, 0.02) == "");
  CHECK(difference(shares(0, 0, 1), {0, 1, 0, 0, 0}, 1e-9) == "");
  CHECK_FAILS(NonFiniteError, "not finite",
              lm::detail::Sampler(0, 0, 1, 0).draw(std::vector<float>{1, std::nanf(""), 2}));
}
