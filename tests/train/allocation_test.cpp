#include <optional>

#include "support/heap.hpp"
#include "support/support.hpp"

namespace {

/// For one scope, the system may refuse a tensor's memory as the heap does. Nothing is pooled, so every request counts.
struct FallibleDevice {
  sg::detail::RawMemory& raw = const_cast<sg::detail::RawMemory&>(sg::detail::allocator<Device>().raw());
  sg::detail::RawMemory usual = raw;

  FallibleDevice() {
    sg::trim<Device>();
    raw.pooled_from = sg::detail::no_limit;
    raw.allocate = [](std::size_t bytes) { return heap::refuses() ? nullptr : Backend::memory().allocate(bytes); };
  }
  FallibleDevice(const FallibleDevice&) = delete;
  FallibleDevice& operator=(const FallibleDevice&) = delete;
  ~FallibleDevice() { raw = usual; }
};

/// A tie, a chain, attention, dropout and statistics.
struct Assorted {
  Embedding<> table{6, 4};
  BatchNorm<> norm{8};
  Linear<> up{4, 8};
  Linear<> down{8, 4};

  [[nodiscard]] Tensor loss() const {
    const Labels ids = Labels::from({3, 1, 4, 1}, {1, 4});
    const Tensor x = sg::reshape(table(ids), {1, 4, 2, 2});
    const Tensor mixed = sg::reshape(sg::attention(x, x, x), {1, 4, 4});
    return sg::cross_entropy(sg::linear(down(sg::dropout(sg::gelu(norm(up(mixed))), 0.1)), table.weight), ids);
  }

  /// All that a step may change.
  [[nodiscard]] Values everything() const {
    Values all = weights_of(*this);
    for (const auto& field : sg::detail::all_fields(*this)) {
      const sg::detail::ParameterImpl& parameter = *field.parameter;
      all.push_back(static_cast<double>(parameter.state.steps));
      std::vector<sg::detail::Buffer> buffers{parameter.gradient};
      for (const auto& state : parameter.state.buffers) buffers.push_back(state.buffer);
      for (const auto& buffer : buffers) {
        for (const float value : downloaded(buffer.as<float>(), buffer.bytes() / sizeof(float))) all.push_back(value);
      }
    }
    return all;
  }

  void fields(auto&& visit) {
    visit("table", table);
    visit("norm", norm);
    visit("up", up);
    visit("down", down);
  }
};

/// Pushes out the placements that earlier steps have left, which are no leak.
void forget_placements() {
  for (int i = 0; i < sg::detail::PlacementCache::capacity; ++i) sg::detail::PlacementCache::all().remember(0, {}, {});
}

/// Fails the first request of the step, then the second, and so on until it has no more.
void fail_in_turn(Callback<void(const Assorted&, const Tensor&)> step, Callback<void(const Assorted&)> prepare) {
  const auto attempt = [&](long successes, const Values& start, const Values& end) {
    sg::seed(0);
    const Assorted model;
    prepare(model);
    const Tensor loss = model.loss();
    std::optional<bool> is_partial;
    heap::successes_left = successes;
    try {
      step(model, loss);
    } catch (const sg::Error& error) {
      is_partial = error.partial;
    } catch (const std::exception&) {
      is_partial = false;
    }
    const bool was_refused = heap::successes_left.exchange(-1) < 0;
    const Values after = model.everything();
    bool is_sound = live_bytes(Category::Temporary) + live_bytes(Category::AutogradDetail) +
                        sg::detail::disk_allocator().live().total +
                        sg::detail::pinned_allocator<Device>().live().total ==
                    0;
    if (!is_partial) is_sound = is_sound && after == end;
    if (is_partial == false) {
      step(model, loss);
      is_sound = is_sound && after == start && model.everything() == end;
    }
    if (is_partial == true) step(model, model.loss());
    return std::pair(was_refused, is_sound);
  };
  Values start;
  Values end;
  {
    sg::seed(0);
    const Assorted model;
    prepare(model);
    const Tensor loss = model.loss();
    start = model.everything();
    step(model, loss);
    end = model.everything();
  }
  const std::size_t bytes = live_bytes();
  long requests = 0;
  for (bool goes_on = true; goes_on; ++requests) {
    forget_placements();
    const long blocks = heap::blocks;
    const auto [was_refused, is_sound] = attempt(requests, start, end);
    forget_placements();
    const long leaked = heap::blocks - blocks;
    REQUIRE_MESSAGE((is_sound && leaked == 0 && live_bytes() == bytes), "request ", requests, ", leaked blocks ",
                    leaked);
    goes_on = was_refused;
  }
  CHECK(requests > 20);
}

}  // namespace

TEST_CASE(
    "whichever allocation of a step fails, nothing leaks, and the model is unchanged or the error says otherwise") {
  using sg::update::InBackward;
  const FallibleDevice fallible;
  sg::detail::disk_allocator();  // It is made at its first use, and lasts.
  const Slabs slabs(4);
  const auto fresh = [](const Assorted&) {};
  const auto with_gradients = [](const Assorted& model) { sg::backward(model.loss()); };
  const auto under = [&](const std::string& name, const auto& save) {
    INFO(name);
    fail_in_turn([&](const Assorted&, const Tensor& loss) { sg::backward(loss, save); }, with_gradients);
    fail_in_turn([&](const Assorted&, const Tensor& loss) { sg::backward(loss, save, InBackward{sg::Adam{}}); }, fresh);
    fail_in_turn(
        [&](const Assorted&, const Tensor& loss) { sg::backward(loss, save, InBackward{sg::Adam{}}.clip_norm(0.1)); },
        fresh);
  };
  under("Keep", sg::save::Keep{});
  under("Recompute", sg::save::Recompute{});
  under("Disk", StoreAll{});
  under("Budget",
        sg::save::Budget{sg::plan(Assorted().loss(), sg::save::Recompute{}, InBackward{sg::Adam{}}).peak_bytes + 512});
  fail_in_turn([](const Assorted& model, const Tensor&) { sg::step(model, sg::Adam{}); }, with_gradients);
  fail_in_turn([](const Assorted&, const Tensor& loss) { sg::backward(loss); },
               [](const Assorted& model) { sg::set_trainable(model, false); });
}
