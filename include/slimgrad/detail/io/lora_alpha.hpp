#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/detail/io/header.hpp"
#include "slimgrad/detail/io/names.hpp"

namespace slimgrad::detail::io {

/// The metadata that holds the alpha of the LoRA layer whose `b` is stored under this name.
inline std::string alpha_key(const std::string& tensor) { return join({reserved, "alpha/", tensor}); }

inline double checked_alpha(const InputFile& file, const Json& alpha) {
  if (!alpha.is_number()) file.refuse("is damaged: its LoRA alpha is not a number");
  return alpha.get<double>();
}

/// The alphas of a file's adapters. The configuration beside an adapter of PEFT's comes first, as it does for PEFT.
class StoredAlphas {
 public:
  StoredAlphas(const Path& path, const Header& header) : header_(header) {
    const Path beside = path.parent_path() / "adapter_config.json";
    std::error_code ignored;
    if (path.filename() != "adapter_model.safetensors" || !std::filesystem::exists(beside, ignored)) return;
    const InputFile file(beside);
    const Json config = read_object(file, "text", 0, file.size());
    if (member(config, "lora_alpha").is_null()) return;
    for (const auto& [layer, alpha] : member(config, "alpha_pattern").items()) {
      if (layer.find_first_of("^$*+?()[]{}|\\") != std::string::npos) {
        file.refuse("has the regular expression '", layer, "' in its alpha_pattern; only names of layers can be read");
      }
      exceptions_.emplace_back(layer + ".lora_B.weight", checked_alpha(file, alpha));
    }
    // PEFT takes the first that fits. A parsed object has lost its order, so the most specific goes first.
    std::sort(exceptions_.begin(), exceptions_.end(),
              [](const auto& a, const auto& b) { return a.first.size() > b.first.size(); });
    configured_ = checked_alpha(file, config["lora_alpha"]);
    rank_stabilized_ = member(config, "use_rslora") == true;
  }

  /// Nothing if the file does not say. `b` is [outputs, rank].
  [[nodiscard]] std::optional<double> of(const Entry& entry, const Shape& b) const {
    const double factor = rank_stabilized_ ? std::sqrt(static_cast<double>(b[-1])) : 1;
    for (const auto& [pattern, alpha] : exceptions_) {
      if (matches({pattern}, entry.name)) return alpha * factor;
    }
    if (configured_) return *configured_ * factor;
    const auto found = header_.metadata.find(alpha_key(entry.name));
    if (found == header_.metadata.end()) return std::nullopt;
    return checked_alpha(*entry.file, Json::parse(found->second, nullptr, false));
  }

 private:
  const Header& header_;
  std::optional<double> configured_;
  std::vector<std::pair<std::string, double>> exceptions_;
  bool rank_stabilized_ = false;
};

}  // namespace slimgrad::detail::io
