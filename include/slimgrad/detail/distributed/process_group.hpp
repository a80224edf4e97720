#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/detail/core/digest.hpp"
#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad::detail {

/// This process's rank in the whole job, once it has made a communicator.
inline std::atomic<std::uint64_t>& process_rank() { return process_wide<"process rank", std::atomic<std::uint64_t>>(); }

/// The processes that train one model. Every collective operation starts with an all-gather of control messages. If a
/// rank has failed, has left, or is doing something else, all ranks throw there rather than hang. A process group lasts
/// as long as the process.
class ProcessGroup {
 public:
  enum class MessageKind : std::uint8_t {
    Plan,
    Start,
    Forward,
    Norm,
    Finish,
    Checkpoint,
    Mean,
    Connect,
    Failure,
    Leave
  };

  /// What a rank sends in the all-gather that starts a collective operation.
  struct ControlMessage {
    MessageKind kind = MessageKind::Leave;
    std::uint8_t error = 0;  // The error type of a Failure, whose message is in `text` and fields in `numbers`.
    char text[462] = {};
    std::uint64_t numbers[5] = {};
    double real = 0;
  };

  const int rank;
  const int size;

  ProcessGroup(int own, int count) : rank(own), size(count) {}
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  virtual ~ProcessGroup() = default;

  /// `all` gets `bytes` from every rank, in order.
  virtual void all_gather(const void* own, std::size_t bytes, void* all) = 0;

  /// On rank 0, `all` gets `bytes[r]` from each rank r, end to end.
  virtual void gather(const void* own, std::span<const int> bytes, void* all) = 0;

  /// Returns every rank's message. Throws if a rank reports a failure, has left, or sends another kind.
  std::vector<ControlMessage> all_gather(const ControlMessage& own) {
    std::vector<ControlMessage> messages = exchange(own);
    for (int r = 0; r < size; ++r) {
      if (messages[r].kind == MessageKind::Failure) relay(r, messages[r]);
    }
    for (int r = 0; r < size; ++r) {
      if (messages[r].kind == own.kind) continue;
      all_know_ = true;
      fail<ValueError>("rank ", rank, " is ", doing(own.kind), " but rank ", r, " is ", doing(messages[r].kind),
                       "; every rank must make these calls, in the same order");
    }
    return messages;
  }

  double sum(MessageKind kind, double term) {
    double total = 0;
    for (const ControlMessage& message : all_gather({.kind = kind, .real = term})) total += message.real;
    return total;
  }

  /// Runs work that ends with an all-gather. If it throws on this rank, the others throw at their next all-gather.
  template <std::invocable Work>
  void run_collectively(const Work& work) {
    all_know_ = false;
    try {
      work();
    } catch (...) {
      if (!all_know_ && trouble_.empty()) tell_failure();
      throw;
    }
  }

  /// Closes the group after a failure between all-gathers, when the other ranks cannot be told. It keeps `memory`
  /// alive, since transfers may still be using it.
  void abandon(std::string why, std::shared_ptr<void> memory = nullptr) {
    close(std::move(why));
    is_abandoned_ = true;
    if (memory) in_use_ = std::move(memory);
  }

  [[nodiscard]] bool is_open() const { return trouble_.empty(); }
  [[nodiscard]] std::uint64_t rounds() const { return rounds_; }

 protected:
  [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }
  void close(std::string why) { trouble_ = std::move(why); }

 private:
  template <std::derived_from<Error>... Kinds>
  struct ErrorKinds {
    static std::uint8_t number_of(const std::exception& error) {
      std::uint8_t number = 0;
      (void)((dynamic_cast<const Kinds*>(&error) != nullptr || (++number, false)) || ...);
      return number;
    }

    [[noreturn]] static void raise(const ControlMessage& message, const std::string& text) {
      const auto rebuilt = [&]<std::derived_from<Error> E>(E error) {
        error.partial = message.numbers[0] != 0;
        if constexpr (std::same_as<E, OutOfMemory>) {
          if (message.numbers[1] != 0) error.smallest_budget = message.numbers[2];
        }
        return error;
      };
      std::uint8_t number = message.error;
      (void)((number-- == 0 ? throw rebuilt(Kinds(text)) : false) || ...);
      throw rebuilt(Error(text));
    }
  };
  using Errors = ErrorKinds<OutOfMemory, ShapeError, ValueError, StaleError, NonFiniteError, FileError, DeviceError>;

  static std::string_view doing(MessageKind kind) {
    if (kind == MessageKind::Checkpoint) return "in save_checkpoint";
    if (kind == MessageKind::Mean) return "in the communicator's mean";
    return kind == MessageKind::Connect ? "making a communicator" : "in a DataParallel step";
  }

  std::vector<ControlMessage> exchange(const ControlMessage& own) {
    if (!is_open()) fail<DeviceError>("the ranks cannot go on: ", trouble_, "; end the job, and resume a checkpoint");
    std::vector<ControlMessage> messages(size);
    all_gather(&own, sizeof(ControlMessage), messages.data());
    ++rounds_;
    for (int r = 0; r < size; ++r) {
      if (messages[r].kind != MessageKind::Leave) continue;
      close(join({"rank ", r, " has ended"}));
      if (own.kind == MessageKind::Failure) break;
      fail<DeviceError>("rank ", r, " has ended while rank ", rank, " is ", doing(own.kind),
                        "; every rank must make this call");
    }
    return messages;
  }

  void tell_failure() {
    ControlMessage message{.kind = MessageKind::Failure, .error = UINT8_MAX};
    const auto say = [&](std::string_view text) { text.copy(message.text, sizeof(message.text) - 1); };
    try {
      throw;
    } catch (const std::bad_alloc&) {
      message.error = Errors::number_of(OutOfMemory(""));
      say("out of memory on the host");
    } catch (const std::exception& error) {
      message.error = Errors::number_of(error);
      say(error.what());
      if (const auto* own = dynamic_cast<const Error*>(&error)) message.numbers[0] = own->partial ? 1 : 0;
      if (const auto* own = dynamic_cast<const OutOfMemory*>(&error); own != nullptr && own->smallest_budget) {
        message.numbers[1] = 1;
        message.numbers[2] = *own->smallest_budget;
      }
    } catch (...) {
      say("it threw something that is no std::exception");
    }
    exchange(message);
  }

  [[noreturn]] void relay(int from, const ControlMessage& message) {
    all_know_ = true;
    Errors::raise(message, join({"rank ", from, ": ", static_cast<const char*>(message.text)}));
  }

  bool all_know_ = false;  // Whether all ranks know of the error that is being thrown.
  bool is_abandoned_ = false;
  std::uint64_t rounds_ = 0;
  std::string trouble_;
  std::shared_ptr<void> in_use_;
};

}  // namespace slimgrad::detail
