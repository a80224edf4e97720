#pragma once

// Starting and ending MPI, and a process group's all-gathers over it.

#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif

#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mpi.h>
#include <numeric>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "slimgrad/detail/distributed/process_group.hpp"
#include "slimgrad/detail/graph/random_state.hpp"
#include "slimgrad/detail/platform/identity.hpp"

namespace slimgrad::detail {

inline void check_mpi(int status, std::string_view doing) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail<DeviceError>("MPI could not ", doing, ": ", std::string_view(text, length));
}

class MpiGroup final : public ProcessGroup {
 public:
  /// A duplicate of the user's communicator, so that our messages cannot be mistaken for theirs.
  MPI_Comm comm = MPI_COMM_NULL;

  /// The one process group with these ranks. The first call for them is collective.
  static MpiGroup& of(MPI_Comm ranks) {
    start();
    if (ranks == MPI_COMM_NULL) fail<ValueError>("MpiCommunicator: MPI_COMM_NULL has no ranks");
    for (MpiGroup* group : groups()) {
      int likeness = MPI_UNEQUAL;
      check_mpi(MPI_Comm_compare(ranks, group->comm, &likeness), "compare communicators");
      if (likeness == MPI_CONGRUENT) return *group;
    }
    return *groups().emplace_back(new MpiGroup(ranks));
  }

  // It must be non-blocking: MPI_Allgather would not match the MPI_Iallgather of a rank in `announce_exit`.
  void all_gather(const void* own, std::size_t bytes, void* all) override {
    const int count = static_cast<int>(bytes);
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Iallgather(own, count, MPI_BYTE, all, count, MPI_BYTE, comm, &request),
          "exchange messages with the other ranks");
    wait(request, "exchange messages with the other ranks");
  }

  void gather(const void* own, std::span<const int> bytes, void* all) override {
    std::vector<int> offsets(size);
    std::exclusive_scan(bytes.begin(), bytes.end(), offsets.begin(), 0);
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Igatherv(own, bytes[rank], MPI_BYTE, all, bytes.data(), offsets.data(), MPI_BYTE, 0, comm, &request),
          "collect optimizer state");
    wait(request, "collect optimizer state");
  }

  void broadcast(void* data, int bytes, int root, std::string_view doing) {
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Ibcast(data, bytes, MPI_BYTE, root, comm, &request), doing);
    wait(request, doing);
  }

  /// MPI's own waits have no limit, and a link that has gone silent is no error to it.
  void wait(MPI_Request& request, std::string_view doing) {
    const auto start = std::chrono::steady_clock::now();
    for (int done = 0; check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), doing), done == 0;) {
      if (timeout_ == 0 || std::chrono::steady_clock::now() - start < std::chrono::seconds(timeout_)) continue;
      abandon("a rank did not answer in time");
      fail<DeviceError>("MPI could not ", doing, " within SLIMGRAD_TIMEOUT, which is ", timeout_,
                        " s. A rank or the link to it may be down; start the job again from its last checkpoint");
    }
  }

  /// After an error MPI's state is undefined, so the group is abandoned.
  void check(int status, std::string_view doing) {
    if (status != MPI_SUCCESS) abandon("MPI has failed");
    check_mpi(status, doing);
  }

 private:
  explicit MpiGroup(MPI_Comm ranks) : ProcessGroup(ask(MPI_Comm_rank, ranks), ask(MPI_Comm_size, ranks)) {
    check_mpi(MPI_Comm_dup(ranks, &comm), "copy the communicator");
    check_mpi(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN), "set up the communicator");
  }

  /// In seconds, or 0 for none.
  static int read_timeout() {
    const char* const given = std::getenv("SLIMGRAD_TIMEOUT");
    const std::string_view text = given != nullptr && *given != '\0' ? given : "0";
    int seconds = -1;
    if (std::from_chars(text.data(), text.data() + text.size(), seconds).ptr != text.data() + text.size() ||
        seconds < 0)
      fail<ValueError>("the environment variable SLIMGRAD_TIMEOUT is '", text,
                       "' but must be a whole number of seconds");
    return seconds;
  }

  static int ask(int (*question)(MPI_Comm, int*), MPI_Comm ranks) {
    int answer = 0;
    check_mpi(question(ranks, &answer), "describe the communicator");
    return answer;
  }

  static bool holds(int (*question)(int*)) {
    int answer = 0;
    return question(&answer) == MPI_SUCCESS && answer != 0;
  }

  static std::vector<MpiGroup*>& groups() { return process_wide<"MPI groups", std::vector<MpiGroup*>>(); }
  static int& exit_status() { return process_wide<"MPI exit status", int>(); }

  static int& starting_process() { return process_wide<"process that started MPI", int>(); }

  static void start() {
    if (holds(MPI_Finalized)) fail<DeviceError>("MpiCommunicator: MPI has been finalized, and cannot start again");
    if (!groups().empty()) return;
    if (!holds(MPI_Initialized)) {
      starting_process() = this_process();
      int provided = 0;
      check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "start");
#ifdef __GLIBC__
      on_exit([](int status, void* /*unused*/) { finalize(status); }, nullptr);
#else
      std::atexit([] { finalize(0); });
#endif
    }
    process_rank() = ask(MPI_Comm_rank, MPI_COMM_WORLD);
    mask_sequence() = process_rank().load();
    // Whoever calls MPI_Finalize, it first deletes the attributes of MPI_COMM_SELF.
    int key = 0;
    check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, announce_exit, &key, nullptr), "start");
    check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "start");
  }

  static void finalize(int status) {
    if (this_process() != starting_process()) return;  // A forked child inherits the exit handler, but is no rank.
    exit_status() = status;
    if (!holds(MPI_Finalized)) MPI_Finalize();
  }

  static void end_job() {
    std::fflush(nullptr);
    MPI_Abort(MPI_COMM_WORLD, exit_status() != 0 ? exit_status() : 1);
  }

  /// A rank that exits joins one more all-gather in each process group, so that no other rank waits for it for ever.
  static int announce_exit(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
    const ControlMessage message{.kind = MessageKind::Leave};
    std::vector<std::vector<ControlMessage>> heard;
    std::vector<MPI_Request> requests;
    for (MpiGroup* group : groups()) {
      if (group->is_abandoned()) end_job();
      if (!group->is_open()) continue;
      group->close("MPI has been finalized");
      MPI_Iallgather(&message, sizeof(ControlMessage), MPI_BYTE, heard.emplace_back(group->size).data(),
                     sizeof(ControlMessage), MPI_BYTE, group->comm, &requests.emplace_back(MPI_REQUEST_NULL));
    }
    // The others may have long work of their own left, and MPI's waits spin. They may also be waiting for this rank
    // in another call, so after a failure they get only a little time.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    for (int done = 0;
         MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE) == MPI_SUCCESS &&
         done == 0;) {
      if (exit_status() != 0 && std::chrono::steady_clock::now() > deadline) end_job();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return MPI_SUCCESS;
  }

  int timeout_ = read_timeout();
};

/// The one T of a process group, which is known by `Name`.
template <GlobalName Name, std::constructible_from<MpiGroup&> T>
T& lasting_for(MpiGroup& group) {
  return process_wide<Name, std::map<const MpiGroup*, T>>().try_emplace(&group, group).first->second;
}

}  // namespace slimgrad::detail
