#include <atomic>
#include <fstream>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#endif

#include "support/folder.hpp"
#include "support/support.hpp"

using sg::save::Disk;
using sg::update::InBackward;

namespace {

/// A real file that moves a few bytes at a time, counts them, and can fill up or become unreadable.
struct AwkwardFile final : sg::detail::File {
  static inline std::atomic<Index> room;
  static inline std::atomic<Index> written;
  static inline std::atomic<Index> readable;
  static inline std::atomic<Index> fetched;

  explicit AwkwardFile(const std::string& folder) : File(temporary(folder)) { written = fetched = 0; }

  std::ptrdiff_t write_some(std::uint64_t offset, std::size_t bytes, const char* from) const override {
    return move(written, room, ENOSPC,
                [&] { return File::write_some(offset, std::min<std::size_t>(bytes, 3001), from); });
  }

  std::ptrdiff_t read_some(std::uint64_t offset, std::size_t bytes, char* to) const override {
    return move(fetched, readable, EIO,
                [&] { return File::read_some(offset, std::min<std::size_t>(bytes, 2999), to); });
  }

  template <class Call>
  static Index move(std::atomic<Index>& total, Index limit, int error, Call call) {
    errno = error;
    if (total >= limit) return -1;
    const Index moved = call();
    total += moved;
    return moved;
  }
};

struct AwkwardDisk : Disk {
  explicit AwkwardDisk(const std::string& path, Index room = 1 << 30, Index readable = 1 << 30) : Disk{path} {
    AwkwardFile::room = room;
    AwkwardFile::readable = readable;
  }

  bool operator==(const AwkwardDisk&) const = default;

  [[nodiscard]] auto open_store(Device /*device*/) const {
    using namespace sg::detail;
    return std::make_unique<FileStore<Device>>(folder, std::make_unique<AwkwardFile>(folder), device_info<Device>,
                                               allocator<sg::Cpu>());
  }
};

template <class Save>
Values trained_with(const Save& save) {
  sg::seed(0);
  const ResidualNet model(6, 32, 64);
  for (int step = 0; step < 2; ++step)
    sg::backward(sg::mean(model(Tensor::randn({64, 32}))), save, InBackward{sg::Adam{}});
  return weights_of(model);
}

/// Checks, in the middle of backward, that the folder shows no file.
struct LookInFolder {
  std::filesystem::path path;

  static Shape shape(const Shape& /*x*/) { return {}; }
  static void forward(const sg::OpCall<float>& call) { call.output()() = 0; }
  void backward(const sg::OpCall<float>& /*call*/) const { CHECK(std::filesystem::is_empty(path)); }
};

}  // namespace

TEST_CASE("Disk gives Keep's bits, through short writes too, and two processes can share a folder") {
  const TemporaryFolder folder;
  const Values expected = trained_with(sg::save::Keep{});
  CHECK(trained_with(AwkwardDisk(folder.path)) == expected);
  if (on_gpu) return;        // A GPU's context does not survive a fork,
  const Threads threads(1);  // and nor do OpenMP's threads.
  const Values alone = trained_with(sg::save::Keep{});
  const pid_t other = fork();
  const bool is_right = trained_with(Disk{folder.path}) == alone;
  if (other == 0) _exit(is_right ? 0 : 1);
  int status = 1;
  waitpid(other, &status, 0);
  CHECK((is_right && status == 0));
}

TEST_CASE("Disk holds a few blocks' worth at any depth, and its file never has a name") {
  constexpr std::size_t block = sizeof(float) * 64 * (32 + 64);
  const TemporaryFolder folder;
  const ResidualNet model(40, 32, 64);
  const Profile profile;
  sg::backward(host_op(LookInFolder{folder.path}, model(Tensor::randn({64, 32}))), Disk{folder.path});
  CHECK(profile.peak_bytes(Category::Activation) < 4 * block);
}

TEST_CASE("a shared value travels once, and parameters, data and small values never") {
  const TemporaryFolder folder;
  const Linear<> first(8, 256);
  const Linear<> heads[] = {{256, 1}, {256, 1}, {256, 1}};
  const Tensor shared = first(Tensor::randn({1000, 8}));
  sg::backward(sg::sum(heads[0](shared) * heads[1](shared) * heads[2](shared)), AwkwardDisk(folder.path));
  CHECK(AwkwardFile::written == sizeof(float) * 1000 * 256);
  CHECK(AwkwardFile::fetched == sizeof(float) * 1000 * 256);
}

TEST_CASE("tagged regions share one file") {
  const TemporaryFolder folder;
  const ResidualNet model(3, 32, 64);
  Tensor x = Tensor::randn({64, 32});
  for (const auto& block : model.blocks) x = sg::saving(AwkwardDisk(folder.path), [&] { return block(x); });
  const Tensor loss = sg::sum(x);
  CHECK(planned(loss, sg::save::Keep{}, sg::update::Accumulate{}).graph.stores.size() == 1);
  sg::backward(loss);
  CHECK(AwkwardFile::written == sizeof(float) * 64 * (3 * 64 + 2 * 32));
}

TEST_CASE("a full disk or a missing folder is named, changes nothing and leaves nothing") {
  const TemporaryFolder folder;
  const ResidualNet model(6, 32, 64);
  const Values before = weights_of(model);
  const std::size_t bytes = live_bytes();
  const auto step = [&](const auto& save) {
    sg::backward(sg::mean(model(Tensor::randn({64, 32}))), save, InBackward{sg::Sgd{}});
  };
  const std::string path = folder.path;
  for (const Index room : {0, 50'000, 135'000}) {
    CHECK_FAILS(FileError, "cannot write a saved value in '" + path + "': No space left on device",
                step(AwkwardDisk(path, room)));
  }
  CHECK_FAILS(FileError, "'" + path + "/missing': No such file or directory", step(Disk{folder.path / "missing"}));
  CHECK_FAILS(FileError, "No such file or directory", step(Disk{""}));
  CHECK(std::filesystem::is_empty(folder.path));
  std::ofstream(folder.path / "file").put('x');
  CHECK_FAILS(FileError, "Not a directory", step(Disk{folder.path / "file"}));
  CHECK(weights_of(model) == before);
  CHECK_FAILS(FileError, "The step was partial", step(AwkwardDisk(path, 1 << 30, 50'000)));
  CHECK(live_bytes() == bytes);
}

TEST_CASE("a chain's values go to the disk and come back a slab at a time") {
  const TemporaryFolder folder;
  const Slabs slabs(50);
  const Linear<> head(4, 1000);
  const Tensor loss = sg::cross_entropy(head(Tensor::randn({16, 4})), Labels::zeros({16}));
  const InBackward update{sg::Sgd{}};
  CHECK(sg::plan(loss, Disk{folder.path}, update).peak_bytes ==
        sg::plan(loss, sg::save::Recompute{}, update).peak_bytes);
  CHECK_FAILS(FileError, "No space left on device", sg::backward(loss, AwkwardDisk(folder.path, 10'000), update));
  sg::backward(loss, AwkwardDisk(folder.path), update);
  CHECK(AwkwardFile::written == sizeof(float) * 16 * 1000);
  CHECK(AwkwardFile::fetched == sizeof(float) * 16 * 1000);
}

TEST_CASE("with a folder, Budget goes lower than recomputing can, with the same bits") {
  const TemporaryFolder folder;
  const auto train = [&](auto choose) {
    sg::seed(0);
    const ResidualNet model(on_gpu ? 12 : 40, 32, 32);
    const Tensor loss = sg::mean(model(Tensor::randn({64, 32})));
    const InBackward update{sg::Sgd{}};
    const auto smallest = [&](const std::string& disk) {
      return error_of<sg::OutOfMemory>([&] { sg::plan(loss, sg::save::Budget{0, disk}, update); })
          .smallest_budget.value_or(0);
    };
    if (!on_gpu) CHECK(smallest(folder.path) < smallest(""));
    const sg::save::Budget budget = choose(smallest(folder.path));
    const Profile profile;
    sg::backward(loss, budget, update);
    CHECK(profile.peak_bytes() <= budget.bytes);
    return weights_of(model);
  };
  const auto tight = [&](std::size_t bytes) { return sg::save::Budget{bytes, folder.path}; };
  CHECK(train(tight) == train([&](std::size_t) { return sg::save::Budget{1 << 30, folder.path}; }));
  CHECK_FAILS(FileError, "No such file",
              train([&](std::size_t bytes) { return sg::save::Budget{bytes, folder.path / "missing"}; }));
}

#ifdef __linux__
TEST_CASE("what Disk has written does not stay in the page cache" * doctest::skip(on_gpu)) {
  using namespace sg::detail;
  constexpr std::size_t bytes = 48 * mebibyte;
  File file = File::temporary(SLIMGRAD_TESTS_DIR);  // The temporary folder may be in memory.
  struct statfs system{};
  if (!file || fstatfs(file.descriptor(), &system) != 0 || system.f_type == TMPFS_MAGIC) {
    MESSAGE("Skipped: the folder of the tests is not a disk that can be written to");
    return;
  }
  void* const mapping = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  FileStore<sg::Cpu> store("", std::make_unique<File>(std::move(file)), device_info<sg::Cpu>, allocator<sg::Cpu>());
  const Buffer value(allocator<sg::Cpu>(), mebibyte, {});
  std::fill_n(value.byte(0), mebibyte, 1);
  for (int id = 0; id < 48; ++id) store.put(id, value);
  store.wait(47);
  const std::size_t page = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> cached(bytes / page);
  REQUIRE(mincore(mapping, bytes, cached.data()) == 0);
  CHECK(std::ranges::count(cached, 1) * page <= 8 * mebibyte);
  munmap(mapping, bytes);
}
#endif
