#pragma once

#include <algorithm>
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

#include "slimgrad/core/errors.hpp"

namespace slimgrad::detail {

/// Tells values apart across processes (FNV-1a).
struct Digest {
  std::uint64_t value = 0xCBF29CE484222325;

  template <std::integral... Numbers>
  Digest& add(Numbers... numbers) {
    for (const std::uint64_t number : {static_cast<std::uint64_t>(numbers)...}) {
      for (int shift = 0; shift < 64; shift += 8) value = (value ^ (number >> shift & 0xFF)) * 0x100000001B3;
    }
    return *this;
  }

  template <class Range>
    requires std::integral<std::remove_cvref_t<decltype(*std::declval<Range>().begin())>>
  Digest& add(const Range& numbers) {
    for (const auto number : numbers) add(number);
    return add(-1);
  }
};

/// The processes that train one model. Every joint action starts with a meeting, at which a rank that has failed, has
/// left, or is doing something else makes all of them throw rather than wait. A team lasts as long as the process.
class Team {
 public:
  enum class Occasion : std::uint8_t { Plan, Start, Forward, Norm, Checkpoint, Mean, Connect, Failure, Leave };

  /// What a rank says at a meeting.
  struct Word {
    Occasion occasion = Occasion::Leave;
    std::uint8_t error = 0;
    char message[462] = {};
    std::uint64_t numbers[5] = {};
    double real = 0;
  };

  const int rank;
  const int size;

  Team(int own, int count) : rank(own), size(count) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  virtual ~Team() = default;

  /// `all` gets `bytes` from every rank, in order.
  virtual void all_gather(const void* own, std::size_t bytes, void* all) = 0;

  /// On rank 0, `all` gets `bytes[r]` from each rank r, end to end.
  virtual void gather(const void* own, std::span<const int> bytes, void* all) = 0;

  /// Returns every rank's word.
  std::vector<Word> meet(const Word& own) {
    std::vector<Word> words = exchange(own);
    for (int r = 0; r < size; ++r) {
      if (words[r].occasion == Occasion::Failure) relay(r, words[r]);
    }
    for (int r = 0; r < size; ++r) {
      if (words[r].occasion == own.occasion) continue;
      all_know_ = true;
      fail<ValueError>("rank ", rank, " is ", doing(own.occasion), " but rank ", r, " is ", doing(words[r].occasion),
                       "; every rank must make these calls, in the same order");
    }
    return words;
  }

  double sum(Occasion occasion, double term) {
    double total = 0;
    for (const Word& word : meet({.occasion = occasion, .real = term})) total += word.real;
    return total;
  }

  /// Runs work that ends with a meeting. If it throws here, the others throw at the meeting that they come to next.
  template <std::invocable Work>
  void together(const Work& work) {
    all_know_ = false;
    try {
      work();
    } catch (...) {
      if (!all_know_ && trouble_.empty()) tell_failure();
      throw;
    }
  }

  /// For a failure between meetings, when the others cannot be told. Transfers may still be using `memory`.
  void abandon(std::string why, std::shared_ptr<void> memory = nullptr) {
    close(std::move(why));
    is_abandoned_ = true;
    if (memory) in_use_ = std::move(memory);
  }

  [[nodiscard]] bool is_open() const { return trouble_.empty(); }
  [[nodiscard]] std::uint64_t meetings() const { return meetings_; }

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

    [[noreturn]] static void raise(std::uint8_t number, const std::string& message) {
      (void)((number-- == 0 ? throw Kinds(message) : false) || ...);
      throw Error(message);
    }
  };
  using Errors = ErrorKinds<OutOfMemory, ShapeError, ValueError, StaleError, NonFiniteError, FileError, DeviceError>;

  static std::string_view doing(Occasion occasion) {
    if (occasion == Occasion::Checkpoint) return "in save_checkpoint";
    if (occasion == Occasion::Mean) return "in the communicator's mean";
    return occasion == Occasion::Connect ? "making a communicator" : "in a DataParallel step";
  }

  std::vector<Word> exchange(const Word& own) {
    if (!is_open()) fail<DeviceError>("the ranks cannot go on: ", trouble_, "; end the job, and resume a checkpoint");
    std::vector<Word> words(size);
    all_gather(&own, sizeof(Word), words.data());
    ++meetings_;
    for (int r = 0; r < size; ++r) {
      if (words[r].occasion != Occasion::Leave) continue;
      close(join({"rank ", r, " has ended"}));
      if (own.occasion == Occasion::Failure) break;
      fail<DeviceError>("rank ", r, " has ended while rank ", rank, " is ", doing(own.occasion),
                        "; every rank must make this call");
    }
    return words;
  }

  void tell_failure() {
    Word word{.occasion = Occasion::Failure, .error = UINT8_MAX};
    const auto say = [&](std::string_view text) { text.copy(word.message, sizeof(word.message) - 1); };
    try {
      throw;
    } catch (const std::bad_alloc&) {
      word.error = Errors::number_of(OutOfMemory(""));
      say("out of memory on the host");
    } catch (const std::exception& error) {
      word.error = Errors::number_of(error);
      say(error.what());
    } catch (...) {
      say("it threw something that is no std::exception");
    }
    exchange(word);
  }

  [[noreturn]] void relay(int from, const Word& word) {
    all_know_ = true;
    Errors::raise(word.error, join({"rank ", from, ": ", static_cast<const char*>(word.message)}));
  }

  bool all_know_ = false;  // Of the error that is being thrown.
  bool is_abandoned_ = false;
  std::uint64_t meetings_ = 0;
  std::string trouble_;
  std::shared_ptr<void> in_use_;
};

}  // namespace slimgrad::detail
