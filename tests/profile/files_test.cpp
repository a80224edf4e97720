#include <cstdlib>
#include <fstream>

#include "support/folder.hpp"
#include "support/support.hpp"

namespace {

/// check_files.py looks for the same text.
const std::string awkward = "</script><script>document.title='broken'</script><!-- \"a\" & \\ 重み ]]>";

struct Awkward {
  Linear<> layer{64, 64};

  void fields(auto&& visit) { visit(awkward, layer); }
};

}  // namespace

TEST_CASE("names stay text in every format") {
  const Awkward model;
  Profile first(model, {.title = awkward});
  first.phase(awkward + "\n\xFF\xED\xA0\x80");
  sg::backward(sg::sum(sg::sin(model.layer(Tensor::ones({32, 64})))), StoreAll{});
  first.stop();
  const Profile second;
  for (int step = 0; step < 1000; ++step) sg::backward(sg::sum(model.layer.bias));

  const TemporaryFolder temporary;
  const char* kept = std::getenv("SLIMGRAD_PROFILE_FOLDER");
  const std::filesystem::path folder = kept != nullptr ? kept : temporary.path;
  sg::write_html(folder / "page.html", {first, second});
  first.write_svg(folder / "picture.svg");
  first.write_trace(folder / "trace.json");
  for (const char* name : {"page.html", "picture.svg", "trace.json"}) {
    const std::string text = printed(std::ifstream(folder / name).rdbuf());
    CHECK(text.find("重み") != std::string::npos);
    CHECK(text.find("<script>document") == std::string::npos);
    CHECK(text.find('\xFF') == std::string::npos);
    CHECK(text.size() < 2'000'000);
  }
  CHECK(first.by_category().find(awkward + ".weight") != std::string::npos);
}

TEST_CASE("a path that cannot be written is a clear error") {
  const TemporaryFolder folder;
  const Profile profile;
  CHECK_FAILS(FileError, "nowhere/a.html': No such file", profile.write_html(folder.path / "nowhere/a.html"));
  CHECK_FAILS(FileError, "Is a directory", profile.write_svg(folder.path));
  CHECK_FAILS(FileError, "No space left", profile.write_trace("/dev/full"));
  CHECK_FAILS(ValueError, "at least one", sg::write_html(folder.path / "a.html", std::vector<Profile>()));
}
