// tests/packaging/check.sh also runs this file with the headers alone, and with other kinds of library.

#include "runtime/plugin.hpp"

#include <dlfcn.h>

#include "support/support.hpp"

namespace {

/// The library is closed again at once, since it has to stay loaded once it has used the runtime.
const PluginFunctions& theirs() {
  static const PluginFunctions* const functions = [] {
    const char* const chosen = std::getenv("SLIMGRAD_TEST_PLUGIN");
    void* const library = dlopen(chosen != nullptr ? chosen : SLIMGRAD_PLUGIN, RTLD_NOW | RTLD_LOCAL);
    REQUIRE_MESSAGE(library != nullptr, std::string(dlerror()));
    const auto* found = reinterpret_cast<const PluginFunctions* (*)()>(dlsym(library, "plugin_functions"))();
    found->noise();
    dlclose(library);
    return found;
  }();
  return *functions;
}

Tensor stack_of(decltype(PluginFunctions::block) block, const Parameter& w) {
  Tensor x = Tensor::from(Values(64 * w.shape()[0], 0.5), {64, w.shape()[0]});
  for (int i = 0; i < 9; ++i) x = block(x, w);
  return sg::sum(x);
}

}  // namespace

TEST_CASE("a plugin's layers get the gradient of the program's own, whichever builds more or runs the step") {
  const auto gradient = [](const PluginFunctions& layers, const PluginFunctions& trainer) {
    const Parameter w = layers.weight(2);
    trainer.train(stack_of(layers.block, w));
    return values_of(w.grad());
  };
  const Values expected = gradient(own_functions, own_functions);
  for (const PluginFunctions* busy : {&own_functions, &theirs()}) {
    for (int i = 0; i < 100; ++i) busy->noise();
    CHECK(difference(gradient(theirs(), own_functions), expected, 1e-5) == "");
    CHECK(difference(gradient(own_functions, theirs()), expected, 1e-5) == "");
  }
}

TEST_CASE("a plugin's tensors are counted, limited, profiled and updated as the program's are") {
  const Profile profile;
  const Parameter w = theirs().weight(16);
  CHECK(live_bytes(Category::Parameter) == 1024);
  CHECK(profile.peak_bytes() == 1024);
  sg::backward(sg::sum(w));
  sg::backward(sg::sum(w), sg::save::Keep{}, sg::update::InBackward{sg::group(w, sg::Sgd{.lr = 1})});
  CHECK(values_of(sg::parameters(w)[0].as<float>()) == Values(256, -1.75));
  const MemoryLimit limit(2047);
  CHECK_FAILS(OutOfMemory, "Held now: 1024 bytes", theirs().weight(16));
}

TEST_CASE("a plugin draws from the thread's random numbers") {
  const PluginFunctions& plugin = theirs();
  sg::seed(5);
  const Values first = values_of(own_functions.noise());
  const Values second = values_of(own_functions.noise());
  sg::seed(5);
  CHECK(values_of(plugin.noise()) == first);
  CHECK(values_of(own_functions.noise()) == second);
}

TEST_CASE("saving applies to what a plugin builds, and a plugin's policy is the program's of the same type") {
  const Parameter w = own_functions.weight(8);
  const auto peak = [&](const PluginFunctions& layers) {
    const Tensor tagged = sg::saving(RedoAll{}, [&] { return stack_of(layers.block, w); });
    return std::pair(printed(sg::detail::schedule_of(tagged, KeepAll{}, sg::update::Accumulate{})),
                     printed(sg::detail::schedule_of(stack_of(layers.recomputed_block, w), sg::save::Recompute{},
                                                     sg::update::Accumulate{})));
  };
  CHECK(peak(theirs()) == peak(own_functions));
}
