#include <csignal>
#include <future>
#include <random>
#ifndef _WIN32
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "io/learner.hpp"
#include "io/support.hpp"

TEST_CASE("a resumed run has the bits of an unbroken one") {
  const Scratch folder;
  const std::filesystem::path path = folder.path / "checkpoint";
  sg::seed(4);
  const Learner<Device> unbroken;
  unbroken.train(0, 3);
  sg::backward(unbroken.loss());
  sg::io::save_checkpoint(unbroken, path, {{"step", "3"}, {"\"note\"", "重み\n"}});
  unbroken.train(3, 6);

  sg::seed(5);
  const Learner<Device> fresh;
  const Learner<Device> used;
  sg::backward(used.loss() + sg::sum(used.unused), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.momentum = 0.5}});
  sg::backward(sg::sum(used.unused));
  for (const Learner<Device>* resumed : {&fresh, &used}) {
    const auto strings = sg::io::load_checkpoint(*resumed, path);
    CHECK(strings == std::map<std::string, std::string>{{"step", "3"}, {"\"note\"", "重み\n"}});
    resumed->train(3, 6);
    CHECK(weights_of(*resumed) == weights_of(unbroken));
    CHECK(!resumed->unused.has_grad());
  }
}

TEST_CASE("a checkpoint of version 1 opens whole") {
  // It was saved after seed(4), three steps of a Learner, and one more backward. Never write it again.
  const Learner<Device> model;
  CHECK(sg::io::load_checkpoint(model, io_files / "checkpoint_v1.safetensors").at("step") == "3");
  CHECK(model.table.weight.has_grad());
  model.train(3, 6);
  sg::seed(4);
  const Learner<Device> unbroken;
  unbroken.train(0, 3);
  sg::backward(unbroken.loss());
  unbroken.train(3, 6);
  CHECK(difference(weights_of(model), weights_of(unbroken), 1e-4) == "");
}

TEST_CASE("checkpoints and weights are told apart, and a newer version is named") {
  const Scratch folder;
  const Learner<Device> model;
  sg::io::load(model, io_files / "checkpoint_v1.safetensors");
  CHECK(live_bytes(Category::OptimizerState) == 0);
  sg::io::save(model, folder.path / "weights");
  CHECK(bytes_of(folder.path / "weights").find(R"("format":"pt")") != std::string::npos);
  CHECK_FAILS(FileError, "is no checkpoint; use sg::io::load", sg::io::load_checkpoint(model, folder.path / "weights"));

  std::string newer = bytes_of(io_files / "checkpoint_v1.safetensors");
  newer[newer.find(R"(version\":1)") + 10] = '3';
  CHECK_FAILS(FileError, "of version 3 but", sg::io::load_checkpoint(model, folder.write(newer)));
  CHECK_FAILS(ValueError, "not UTF-8", sg::io::save_checkpoint(model, folder.path / "a", {{"a", "\xFF"}}));
  CHECK_FAILS(FileError, "cannot write", sg::io::save(model, folder.path / "nowhere/a"));
  CHECK_FAILS(FileError, "must name a file", sg::io::save(model, folder.path));
}

#ifndef _WIN32
TEST_CASE("a kill or a full disk during a save leaves the previous file whole" * doctest::skip(on_gpu)) {
  const Scratch folder;
  const std::filesystem::path path = folder.write("the previous file");
  const Parameter weight(Tensor::from(Values(100'000), {100'000}));
  for (const bool killed : {true, false}) {
    // Writing past the limit on the size of files raises a signal, and fails if that is ignored.
    const pid_t child = fork();
    if (child == 0) {
      const rlimit limit{100'000, 100'000};
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, killed ? +[](int) { std::raise(SIGKILL); } : SIG_IGN);
      _exit(message_of<sg::FileError>([&] { sg::io::save(weight, path); }).find("File too large") == std::string::npos
                ? 1
                : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK((killed ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0));
    CHECK(bytes_of(path) == "the previous file");
  }
  sg::io::save(weight, path);
  CHECK(sg::io::read(path, "").size() == 100'000);
}

TEST_CASE("saving to a symbolic link writes its target, and leaves the link") {
  const Scratch folder;
  std::filesystem::create_directory(folder.path / "runs");
  std::filesystem::create_symlink("../best", folder.path / "runs/link");
  std::filesystem::create_symlink("runs/link", folder.path / "latest");
  for (const float value : {1.0F, 2.0F}) {  // At first the target does not exist.
    sg::io::save_checkpoint(Parameter(scalar(value)), folder.path / "latest");
    CHECK(std::filesystem::is_symlink(folder.path / "latest"));
    CHECK(std::filesystem::is_symlink(folder.path / "runs/link"));
    CHECK(sg::io::read<float>(folder.path / "best", "").item() == value);
  }
  std::filesystem::create_symlink("loop", folder.path / "loop");
  CHECK_FAILS(FileError, "symbolic links", sg::io::save(Parameter(scalar(1)), folder.path / "loop"));
}
#endif

TEST_CASE("seeded damage to a file is loaded or refused, and a refusal changes nothing" * doctest::skip(simulated)) {
  const Scratch folder;
  const std::string samples[] = {bytes_of(io_files / "checkpoint_v1.safetensors"),
                                 bytes_of(io_files / "formats.safetensors")};
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::string bytes = samples[trial % 4 / 3];
    const std::string_view letters = "0123456789-,\"[]{}\\F";
    for (unsigned edits = 1 + random() % 2; edits > 0; --edits)
      bytes[random() % bytes.size()] = letters[random() % letters.size()];
    accepted += try_every_reader(folder.write(bytes));
  }
  CHECK(accepted > 20);
}

TEST_CASE("a run that takes each step on a new thread resumes with the same masks") {
  const Scratch folder;
  const Parameter w(scalar(1));
  const auto mask = [] {
    return std::async(std::launch::async, [] { return values_of(sg::dropout(Tensor::ones({64}), 0.5)); }).get();
  };
  mask();
  sg::io::save_checkpoint(w, folder.path / "run");
  const Values next = mask();
  sg::seed(99);
  sg::io::load_checkpoint(w, folder.path / "run");
  CHECK(mask() == next);
}
