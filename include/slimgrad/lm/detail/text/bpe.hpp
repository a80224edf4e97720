#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/text/components.hpp"
#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail {

inline constexpr Index most_token_id = (1 << 22) - 1;

/// The token that stands for a byte in a vocabulary with byte fallback, such as `<0x0A>`.
inline std::string byte_token(unsigned char byte) {
  char text[8];
  std::snprintf(text, sizeof(text), "<0x%02X>", byte);
  return text;
}

/// The two tokens of a merge, which is saved as a pair or with a space between.
inline std::pair<std::string, std::string> parts_of_merge(const Settings& model, const Json& merge) {
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string())
    return {merge[0], merge[1]};
  const std::string text = merge.is_string() ? merge.get<std::string>() : "";
  const std::size_t gap = text.find(' ', 1);
  if (gap == std::string::npos) model.refuse(text_of("has the merge ", shown(merge), ", which is not two tokens"));
  return {text.substr(0, gap), text.substr(gap + 1)};
}

/// Byte-pair encoding (Sennrich et al., 2016): a word starts as its characters, and neighbours are merged in the order
/// of a list. That takes n log n steps for a word of n characters, and no recursion.
class Bpe {
 public:
  std::vector<std::string> tokens;  // By id. Unused ids have none.

  explicit Bpe(const Settings& model)
      : ignores_merges_(model.flag("ignore_merges")), fuses_unknown_(model.flag("fuse_unk")) {
    if (model.text("type", model.has("merges") ? "BPE" : "") != "BPE") refuse_component(model, "model");
    if (model.number("dropout") > 0) model.refuse_value("dropout", "null");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!model.text(key).empty()) model.refuse_value(key, "empty");
    }
    const Json& vocabulary = model.child("vocab").json();
    for (const auto& [token, id] : vocabulary.items()) {
      if (!id.is_number_integer() || id.get<Index>() < 0 || id.get<Index>() > most_token_id)
        model.refuse(text_of("has the id ", shown(id), ", but ids go from 0 to ", most_token_id));
      tokens.resize(std::max(tokens.size(), id.get<std::size_t>() + 1));
      tokens[id.get<std::size_t>()] = token;
    }
    ids_.reserve(vocabulary.size());
    for (std::size_t id = 0; id < tokens.size(); ++id) {
      if (!tokens[id].empty()) ids_.emplace(tokens[id], static_cast<int>(id));
    }
    merges_.reserve(model.list("merges").size());
    int rank = 0;
    for (const Json& merge : model.list("merges")) {
      const auto [left, right] = parts_of_merge(model, merge);
      const int ids[] = {find(left), find(right), find(left + right)};
      if (std::ranges::min(ids) < 0) model.refuse(text_of("has the merge ", shown(merge), " but not its tokens"));
      merges_[key_of(ids[0], ids[1])] = {rank++, ids[2]};
    }
    unknown_ = find(model.text("unk_token"));
    for (int byte = 0; byte < 256; ++byte) bytes_.push_back(model.flag("byte_fallback") ? find(byte_token(byte)) : -1);
  }

  Bpe(const Bpe&) = delete;  // `ids_` refers to `tokens`.
  Bpe& operator=(const Bpe&) = delete;
  ~Bpe() = default;

  /// -1 if there is no such token.
  [[nodiscard]] int find(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? -1 : found->second;
  }

  /// The work of one thread.
  class Run {
   public:
    explicit Run(const Bpe& model) : model_(model) {}

    void encode(std::string_view word, std::vector<std::int64_t>& ids) {
      if (const int whole = model_.ignores_merges_ ? model_.find(word) : -1; whole >= 0) return ids.push_back(whole);
      start(word);
      const int count = static_cast<int>(symbols_.size());
      for (int i = 0; i + 1 < count; ++i) consider(i);
      while (!queue_.empty()) {
        std::ranges::pop_heap(queue_, std::greater{});
        const Candidate best = queue_.back();
        queue_.pop_back();
        Symbol& left = symbols_[best.position];
        if (left.id != best.left || left.next == count || symbols_[left.next].id != best.right) continue;
        symbols_[left.next].id = -1;
        left = {best.merged, left.previous, symbols_[left.next].next};
        if (left.next < count) symbols_[left.next].previous = best.position;
        if (left.next < count) consider(best.position);
        if (left.previous >= 0) consider(left.previous);
      }
      for (int i = 0; i < count; i = symbols_[i].next) ids.push_back(symbols_[i].id);
    }

   private:
    struct Symbol {
      int id, previous, next;
    };

    struct Candidate {
      int rank, position, left, right, merged;

      friend auto operator<=>(const Candidate&, const Candidate&) = default;
    };

    void start(std::string_view word) {
      symbols_.clear();
      const auto add = [&](int id) {
        const int position = static_cast<int>(symbols_.size());
        symbols_.push_back({id, position - 1, position + 1});
      };
      const auto token_for = [&](char byte) { return model_.bytes_[static_cast<unsigned char>(byte)]; };
      bool after_unknown = false;
      for (std::size_t at = 0; at < word.size();) {
        const std::size_t begin = at;
        next_character(word, at);
        const std::string_view letter = word.substr(begin, at - begin);
        const bool fuses = std::exchange(after_unknown, false) && model_.fuses_unknown_;
        if (const int id = model_.find(letter); id >= 0) {
          add(id);
        } else if (std::ranges::all_of(letter, [&](char byte) { return token_for(byte) >= 0; })) {
          for (const char byte : letter) add(token_for(byte));
        } else if (model_.unknown_ >= 0) {
          if (!fuses) add(model_.unknown_);
          after_unknown = true;
        }
      }
    }

    void consider(int position) {
      const int left = symbols_[position].id;
      const int right = symbols_[symbols_[position].next].id;
      const auto found = model_.merges_.find(key_of(left, right));
      if (found == model_.merges_.end()) return;
      queue_.push_back({found->second.rank, position, left, right, found->second.merged});
      std::ranges::push_heap(queue_, std::greater{});
    }

    const Bpe& model_;
    std::vector<Symbol> symbols_;
    std::vector<Candidate> queue_;
  };

 private:
  struct Merge {
    int rank, merged;
  };

  static std::int64_t key_of(int left, int right) { return left * (most_token_id + 1) + right; }

  std::unordered_map<std::string_view, int> ids_;
  std::unordered_map<std::int64_t, Merge> merges_;
  std::vector<int> bytes_;
  int unknown_ = -1;
  bool ignores_merges_;  // A word that is in the vocabulary is one token.
  bool fuses_unknown_;
};

}  // namespace slimgrad::lm::detail
