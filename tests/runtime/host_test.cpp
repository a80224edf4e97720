// What the program around the library may do: fork, exit, start threads, and run under limits.

#include <fstream>
#include <future>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/folder.hpp"
#include "support/support.hpp"

namespace {

/// Whether `work` returns true in a child process, within a minute.
bool holds_in_child(Callback<bool()> work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      _exit(work() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "in the child: %s\n", error.what());
      _exit(2);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// A step that uses every thread and each kind of workspace.
Values threaded_step() {
  sg::seed(3);
  const Linear<> layer(256, 256);
  const Tensor y = sg::saving(sg::save::Recompute{}, [&] { return layer(Tensor::randn({256, 256})); });
  sg::backward(sg::mean(y * y), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 1}});
  return weights_of(layer);
}

Values mask_on_new_thread() {
  return std::async(std::launch::async, [] { return values_of(sg::dropout(Tensor::ones({64}), 0.5)); }).get();
}

}  // namespace

TEST_CASE("a step works in an exit handler, and in the destructor of a thread's own object") {
  static Values expected;
  const Threads threads(2);
  expected = threaded_step();
  CHECK(holds_in_child([] {
    std::atexit([] { _exit(threaded_step() == expected ? 0 : 1); });
    std::exit(3);
    return false;
  }));

  struct Last {
    Values& result;
    ~Last() { result = threaded_step(); }  // NOLINT(bugprone-exception-escape)
  };
  Values late;
  std::thread([&] {
    thread_local const Last last{late};
    threaded_step();
  }).join();
  CHECK(late == expected);
}

TEST_CASE("a forked child, and its child, train on all threads with the parent's bits") {
  const Threads threads(2);
  const Values expected = threaded_step();
  CHECK(holds_in_child(
      [&] { return threaded_step() == expected && holds_in_child([&] { return threaded_step() == expected; }); }));
  CHECK(threaded_step() == expected);
}

TEST_CASE("a child inherits no lock from another thread") {
  std::promise<void> locked;
  std::thread holder([&] {
    const std::lock_guard lock(sg::detail::process_mutex<"initializer mutex">());
    locked.set_value();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  });
  locked.get_future().wait();
  CHECK(holds_in_child([] { return Tensor::ones({}).item() == 1; }));
  holder.join();
}

TEST_CASE("threads that never seed get streams of their own, which follow from the seed") {
  sg::seed(42);
  const Values first = mask_on_new_thread();
  const Values second = mask_on_new_thread();
  CHECK(first != second);
  CHECK(values_of(sg::dropout(Tensor::ones({64}), 0.5)) != first);
  sg::seed(43);
  CHECK(mask_on_new_thread() != first);
  sg::seed(42);
  CHECK(mask_on_new_thread() == first);
  std::thread([] { sg::seed(42); }).join();  // A data loader, say.
  CHECK(mask_on_new_thread() == second);
}

#ifdef __GLIBC__
TEST_CASE("when no thread can start, kernels use the caller's, and Disk throws before any change") {
  const Values expected = threaded_step();
  CHECK(holds_in_child([&] {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, std::size_t{1} << 60);
    pthread_setattr_default_np(&attributes);
    sg::set_threads(4);
    const Parameter w(Tensor::ones({2}));
    const auto error = error_of<sg::FileError>(
        [&] { sg::backward(sg::sum(w), sg::save::Disk{std::filesystem::temp_directory_path()}); });
    return difference(threaded_step(), expected, 1e-5).empty() && !error.partial && !w.has_grad();
  }));
}
#endif

#ifdef __linux__
TEST_CASE("a step that the system has no room for is refused before it starts, with advice") {
  CHECK(holds_in_child([] {
    sg::set_threads(1);
    const Parameter w(Tensor::ones({1, 4096}));
    Tensor x = sg::matmul(Tensor::ones({1024, 1}), w);
    for (int i = 0; i < 36; ++i) x = sg::softmax(x);  // Keep stores 16 MiB for each.
    sg::trim();
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit{pages * getpagesize() + 400 * mebibyte, RLIM_INFINITY};
    setrlimit(RLIMIT_AS, &limit);
    const std::size_t before = live_bytes();
    const auto error = error_of<sg::OutOfMemory>([&] { sg::backward(sg::sum(x)); });
    const std::string said = error.what();
    return said.find("this step needs") != std::string::npos && said.find("ulimit") != std::string::npos &&
           said.find("would fit under save::Recompute") != std::string::npos && !error.partial &&
           live_bytes() == before;
  }));
}

TEST_CASE("the room in a container is its tightest limit, less what cannot be dropped or swapped out") {
  const TemporaryFolder root;
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root.path / name).parent_path());
    std::ofstream(root.path / name) << text << '\n';
  };
  const auto room = [&] { return sg::detail::cpu::MemoryAccounts(root.path).room(); };
  write("proc/meminfo", "MemTotal: 1000 kB\nSwapFree: 1 kB\nAnonPages: 300 kB\nShmem: 1 kB\nShmemHugePages: 9 kB");
  CHECK(room() == 700 * 1024);

  SUBCASE("version 2") {
    write("proc/self/cgroup", "0::/pod/job");
    write("sys/fs/cgroup/pod/job/memory.max", "max");
    CHECK(room() == 700 * 1024);
    write("sys/fs/cgroup/pod/memory.max", "50000");
    write("sys/fs/cgroup/pod/memory.current", "45000");
    write("sys/fs/cgroup/pod/memory.stat", "anon 15000\ninactive_file 20000\nactive_file 10000");
    CHECK(room() == 35'000 + 1024);
    write("sys/fs/cgroup/pod/memory.swap.max", "0");
    CHECK(room() == 35'000);
  }
  SUBCASE("version 1, with the container's group at the top of the mount") {
    write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n0::/");
    write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
    CHECK(room() == 700 * 1024);
    write("sys/fs/cgroup/memory/memory.limit_in_bytes", "50000");
    write("sys/fs/cgroup/memory/memory.usage_in_bytes", "45000");
    write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 20000");
    write("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "50000");
    write("sys/fs/cgroup/memory/memory.memsw.usage_in_bytes", "45100");
    CHECK(room() == 24'900);
  }
}
#endif
