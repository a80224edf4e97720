// How fast a language model decodes, beside the rate at which this machine can read as many bytes.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <slimgrad/detail/backend/cpu/simd.hpp>
#include <slimgrad/lm/generate.hpp>
#include <utility>
#include <vector>

#include "support/command_line.hpp"
#include "support/measure.hpp"

namespace {

namespace sg = slimgrad;
using examples::median;

/// Bytes a second, from the median pass over a buffer. Each thread reads whichever number of streams at once is
/// fastest.
double read_bandwidth(std::size_t bytes) {
  using Packet = sg::detail::cpu::Words;
  const sg::Tensor<> room = sg::Tensor<>::ones({bytes / sizeof(float)});
  const auto view = sg::detail::read_view<float, sg::Cpu>(sg::detail::edge_of(room));
  const auto* const packets = static_cast<const Packet*>(view.buffer.data());
  const int threads = sg::detail::cpu::available_threads();
  std::vector<double> seconds[4];
  for (int pass = 0; pass < 36; ++pass) {
    const std::size_t streams = std::size_t{1} << pass % 4;
    const std::size_t each = bytes / sizeof(Packet) / threads / streams;
    seconds[pass % 4].push_back(examples::seconds_of([&] {
      sg::detail::cpu::run_tasks(threads, [&](int thread) {
        Packet sum{};
        for (std::size_t i = 0; i < each; ++i) {
          for (std::size_t stream = 0; stream < streams; ++stream)
            sum += packets[(thread * streams + stream) * each + i];
        }
        const Packet kept = sum;
        SLIMGRAD_KEEP_IN_MEMORY(&kept);
      });
    }));
  }
  return static_cast<double>(bytes) /
         std::min({median(seconds[0]), median(seconds[1]), median(seconds[2]), median(seconds[3])});
}

/// Tokens a second, from the median step after a prompt of that length.
template <sg::Real T>
double decode_rate(const sg::lm::Model<T>& model, sg::Index context, int tokens) {
  std::vector<double> seconds;
  auto last = std::chrono::steady_clock::now();
  const auto on_token = [&](const sg::lm::NewToken& /*token*/) {
    const auto now = std::chrono::steady_clock::now();
    seconds.push_back(std::chrono::duration<double>(now - std::exchange(last, now)).count());
  };
  sg::lm::generate(model, {sg::Tensor<std::int64_t>::arange(context).to_vector()},
                   {.tokens = tokens, .stop = sg::lm::Tokens(), .on_token = on_token});
  return 1 / median(seconds);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<examples::Option> known{
      {"--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a folder, or a name in the Hugging Face cache"},
      {"--tokens", "64", "to decode in each round"},
      {"--rounds", "5", "in which the formats take turns"}};
  return examples::run(
      argc, argv, "Times decoding in bfloat16, Q8_0 and Q4_0.", known, [](const examples::Options& options) {
        const char* const names[] = {"bfloat16", "Q8_0", "Q4_0"};
        std::vector<sg::lm::Model<sg::bfloat16>> models;
        std::vector<std::size_t> bytes;
        for (const std::optional<sg::Format> format :
             {std::optional<sg::Format>(), {sg::Format::Q8_0}, {sg::Format::Q4_0}}) {
          const std::size_t before = sg::live_bytes();
          sg::parameters(models.emplace_back(
              sg::lm::load<sg::bfloat16>(options.text("--model"), {.quantize = format, .frozen = true})));
          bytes.push_back(sg::live_bytes() - before);
        }
        std::vector<double> rates[3][2];
        std::vector<double> bandwidths;
        for (int round = 0; round < options.number("--rounds", 1); ++round) {
          bandwidths.push_back(read_bandwidth(bytes[0]));
          for (int i = 0; i < 6; ++i)
            rates[i / 2][i % 2].push_back(
                decode_rate(models[i / 2], i % 2 == 0 ? 16 : 1024, options.number("--tokens", 3)));
        }

        std::printf(
            "Reading memory: %.1f GB/s\n\n| Weights | Tokens/s | Of the bandwidth | Against bfloat16 | After 1,024 "
            "tokens |\n|---|---|---|---|---|\n",
            median(bandwidths) / 1e9);
        for (int i = 0; i < 3; ++i) {
          const double rate = median(rates[i][0]);
          std::printf("| %s | %.0f | %.0f%% | %.2fx | %.0f%% |\n", names[i], rate,
                      100 * rate * static_cast<double>(bytes[i]) / median(bandwidths), rate / median(rates[0][0]),
                      100 * median(rates[i][1]) / rate);
        }
      });
}
