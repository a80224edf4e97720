#pragma once

#include <cstddef>
#include <cstdint>

#include "slimgrad/detail/backend/operands.hpp"
#include "slimgrad/detail/core/list.hpp"

namespace slimgrad::detail {

enum class Action : std::uint8_t {
  Compute,      // Runs an op's forward, into a new buffer or into `donor`'s.
  EndForward,   // Checks the loss. Nothing that a user can see has changed before this.
  NewGradient,  // Gives a vertex a gradient buffer: a new one, or the one `donor` names.
  ZeroGradient,
  Seed,           // Adds 1 to the gradient of the loss.
  Differentiate,  // Runs an op's backward, for `input` or for all its inputs.
  FreeValue,
  FreeGradient,
  Update,       // Hands a parameter's complete gradient to the update policy.
  BeginUpdate,  // Prepares a parameter whose gradient the next Differentiate will hand over in slabs.
  Send,         // Starts writing a value to its store.
  Fetch,        // Starts reading it back, into a new buffer.
  Await,        // Waits for a Send or a Fetch.
  Commit,       // Updates running statistics.
};

struct Instruction {
  Action action;
  bool from_gradient = false;  // Whether the donor gives its gradient's buffer rather than its value's.
  int vertex = -1;
  int input = -1;
  int donor = -1;  // A vertex whose buffer dies in this instruction, and is reused for its result.
};

/// A whole pass as plain data.
struct Schedule {
  List<Instruction> instructions;
  List<Write> writes;      // For each link, whether its gradient is assigned or added.
  bool measuring = false;  // The pass only finds the norm of the gradients, and leaves every node as it is.
  bool repeats = false;    // A trial pass has run forward already, and checked the ids and the loss.
  std::size_t growth = 0;  // The most that live bytes will exceed what was live before the pass.
  int peak_instruction = -1;
  std::size_t stored_bytes = 0;  // What it sends to stores.
  double cost = 0;  // Of all forward work, including recomputation, and of the transfers to and from stores.
};

}  // namespace slimgrad::detail
