// What must work on every platform. The suite runs these here, and check.sh on Arm and on Windows.

#include <set>
#include <slimgrad/detail/platform/replacement.hpp>
#include <thread>

#include "support/corpus.hpp"
#include "support/llama_config.hpp"
#include "weights/support.hpp"

namespace {

/// The fine-tune of finetune/reference.py, in which transformers takes eight steps on a tiny Llama.
struct TinyFinetune {
  examples::ModelFolder original{SLIMGRAD_TESTS_DIR "/finetune/llama"};
  nlohmann::json expected = nlohmann::json::parse(std::ifstream(original.path / "expected.json"));
  examples::Llama<float, Device> model{examples::read_llama_config(original)};
  examples::Corpus corpus = [this] {
    const Scratch folder;
    const auto tokens = expected["tokens"].get<Values>();
    std::vector<std::int64_t> ids(tokens.begin(), tokens.end());
    const std::string count = std::to_string(ids.size());
    const std::string header = R"({"tokens":{"dtype":"I64","shape":[)" + count + R"(],"data_offsets":[0,)" +
                               std::to_string(8 * ids.size()) + "]}}";
    const std::string bytes = file_of(header).append(reinterpret_cast<const char*>(ids.data()), 8 * ids.size());
    return examples::Corpus(folder.write(bytes), 9, model.config.vocabulary);
  }();

  template <class Save>
  void check_steps(int first, int end, const Save& save) {
    std::vector<sg::ParameterHandle> matrices;
    std::vector<sg::ParameterHandle> vectors;
    for (const auto& parameter : sg::parameters(model))
      (parameter.shape().rank() > 1 ? matrices : vectors).push_back(parameter);
    for (int step = first; step < end; ++step) {
      const double lr = 0.01 * sg::cosine_schedule(step < 2 ? step + 1 : step, 8, {.warmup = 2, .floor = 0.1});
      const sg::update::InBackward update{sg::group(matrices, sg::AdamW{.lr = lr, .weight_decay = 0.01}),
                                          sg::group(vectors, sg::AdamW{.lr = lr, .weight_decay = 0})};
      const Tensor loss = model.loss(corpus.training<Device>(3 * step, 3));
      CHECK_CLOSE(sg::backward(loss, save, update.clip_norm(1)), 2e-5, {expected["losses"][step].get<double>()});
    }
  }
};

/// The file that an environment variable names, or else `usual`.
std::filesystem::path named_by(const char* variable, const std::filesystem::path& usual) {
  const char* const name = std::getenv(variable);
  return name != nullptr ? name : usual;
}

std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.push_back(entry.path().filename());
  return names;
}

}  // namespace

TEST_CASE("a fine-tune has transformers' losses, and its second half resumes offloaded from another machine's first") {
  const Scratch folder;
  const std::filesystem::path own = named_by("SLIMGRAD_TEST_SAVE", folder.path / "halfway");
  {
    TinyFinetune run;
    sg::io::load(run.model, run.original.path, {.ignore = {"rotary_emb.inv_freq"}});
    run.check_steps(0, 4, sg::save::Recompute{});
    sg::io::save_checkpoint(run.model, own);
  }
  TinyFinetune run;
  sg::offload(run.model, folder.path.string());
  sg::io::load_checkpoint(run.model, named_by("SLIMGRAD_TEST_RESUME", own));
  run.check_steps(4, 8, StoreAll{});
  CHECK_CLOSE(run.model.loss(run.corpus.held_out<Device>(0)), 2e-5, {run.expected["validation"].get<double>()});
}

TEST_CASE("a path that is not ASCII is saved to, read, offloaded into and named in errors") {
  const Scratch scratch;
  const std::filesystem::path folder = scratch.path / u8"重み é 🙂";
  std::filesystem::create_directory(folder);
  const Parameter w(vector_of({1, 2, 3}));
  sg::offload(w, folder.string());
  sg::backward(sg::sum(w), sg::save::Disk{folder.string()}, sg::update::InBackward{sg::Sgd{.lr = 1}});
  sg::io::save(w, folder / u8"Größe");
  CHECK(std::filesystem::is_regular_file(folder / u8"Größe"));
  CHECK(values_of(sg::io::read<float>(folder / u8"Größe", "")) == Values{0, 1, 2});
  CHECK_FAILS(FileError, "重み é 🙂", sg::io::read(folder / "missing", ""));
}

TEST_CASE("a save replaces a file whole, and leaves nothing else, also when it fails") {
  const Scratch folder;
  const std::filesystem::path path = folder.write("the previous file");
  {
    sg::detail::Replacement abandoned(path);
    abandoned.append(3, "new");
    CHECK(bytes_of(path) == "the previous file");
  }
  CHECK(bytes_of(path) == "the previous file");
  CHECK(files_in(folder.path) == std::vector{path.filename()});
  sg::io::save(Parameter(scalar(7)), path);
  CHECK(sg::io::read<float>(path, "").item() == 7);
  CHECK(files_in(folder.path) == std::vector{path.filename()});
}

TEST_CASE("kernels run on as many threads as were asked for, and an error on one reaches the caller") {
  const Threads threads(3);
  std::vector<std::thread::id> ids(3);
  // From a thread that then ends, with its helpers.
  std::thread([&] { sg::detail::cpu::run_tasks(3, [&](int task) { ids[task] = std::this_thread::get_id(); }); }).join();
  CHECK(std::set(ids.begin(), ids.end()).size() == 3);
  CHECK_FAILS(ValueError, "the last", sg::detail::cpu::run_tasks(3, [](int task) {
                if (task == 2) sg::detail::fail<sg::ValueError>("the last task");
              }));
}

TEST_CASE("names are matched by wildcards") {
  for (const char* pattern : {"*", "a.b?.weight", "*.weight", "a*b*t", "a.b1.weight*", "a.b[0-3].*", "[!b]\\.*"})
    CHECK(sg::detail::matches_wildcards(pattern, "a.b1.weight"));
  for (const char* pattern : {"", "a.b.weight", "*.Weight", "a*c*t", "a.b1.weight?", "a.b[2-9].*", "[!a]*", "[a*"})
    CHECK(!sg::detail::matches_wildcards(pattern, "a.b1.weight"));
}
