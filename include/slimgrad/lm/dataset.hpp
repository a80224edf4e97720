#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/data/chat_labels.hpp"
#include "slimgrad/lm/detail/data/index.hpp"

namespace slimgrad::lm {

/// One example of a dataset, as tokens.
struct Record {
  Tokens ids;
  Tokens labels;         ///< The id where it counts, and `no_label` elsewhere. Nothing predicts the first token.
  std::string place;     ///< Its file and line, as in `chats.jsonl:12`.
  bool is_text = false;  ///< Otherwise it has a prompt, and only its answers count.
};

struct DatasetOptions {
  /// The only fields or columns to read. One of any name is a text or a conversation, and two are a prompt and its
  /// answer.
  std::vector<std::string> fields{};
};

/// Records that stay in their files, and are read and tokenised when they are asked for. Threads may share it.
class Dataset {
 public:
  /// See `read_dataset`.
  Dataset(const std::filesystem::path& path, Tokenizer tokenizer, const DatasetOptions& options = {})
      : tokenizer_(std::move(tokenizer)) {
    index_ = std::make_shared<const detail::RecordIndex>(path, options.fields, [&](const detail::Content& content) {
      if (uses_template(content))
        (void)parsed(tokenizer_.chat_template()).render(content.messages, false, content.tools);
    });
    size_ = std::ssize(index_->entries);
  }

  [[nodiscard]] Index size() const { return size_; }

  /// How many bytes the longest takes in its file.
  [[nodiscard]] std::size_t longest_record_bytes() const {
    return std::ranges::max(index_->entries, {}, [](const detail::IndexEntry& entry) { return entry.extent.bytes; })
        .extent.bytes;
  }

  /// The same for the same records, however their files store them.
  [[nodiscard]] std::string digest() const {
    return detail::text_of(std::hex, index_->digest, std::dec, "/", size_, "/", held_out_);
  }

  Record operator[](Index number) const {
    if (number < 0 || number >= size_)
      detail::fail<ValueError>("Dataset: there is no record ", number, " among ", size_);
    const detail::IndexEntry& entry = index_->entries[position_of(number)];
    try {
      const detail::Content content = index_->read(entry);
      Record record = content.messages.empty() ? text_record(content.text, entry)
                      : uses_template(content) ? chat_record(content)
                                               : pair_record(content);
      if (!record.labels.empty()) record.labels[0] = no_label;
      record.place = index_->place(entry);
      return record;
    } catch (const ValueError& error) {
      detail::fail<FileError>(index_->place(entry), ": ", error.what());
    }
  }

  /// The records to train on, and `count` others to validate on, taken evenly from the whole.
  [[nodiscard]] std::pair<Dataset, Dataset> split(Index count) const {
    if (held_out_ > 0) detail::fail<ValueError>("split: this dataset is a part of another, and cannot be split again");
    if (count < 1 || count > size_ / 2)
      detail::fail<ValueError>("split: ", count, " records cannot be held out of ", size_,
                               "; from 1 to half of them can");
    std::pair parts(*this, *this);
    parts.first.held_out_ = parts.second.held_out_ = parts.second.size_ = count;
    parts.first.size_ -= count;
    parts.second.is_held_out_ = true;
    return parts;
  }

 private:
  /// The last record of each of the first `held_out_` runs is held out.
  [[nodiscard]] Index position_of(Index number) const {
    if (held_out_ == 0) return number;
    const Index run = std::ssize(index_->entries) / held_out_;
    return is_held_out_ ? (number + 1) * run - 1 : number + std::min(held_out_, number / (run - 1));
  }

  [[nodiscard]] bool uses_template(const detail::Content& content) const {
    return !content.messages.empty() && (!content.is_pair || tokenizer_.has_chat_template());
  }

  void append_end(Tokens& ids) const {
    if (const auto end = tokenizer_.end_token(); end && (ids.empty() || ids.back() != *end)) ids.push_back(*end);
  }

  [[nodiscard]] Record text_record(const std::string& text, const detail::IndexEntry& entry) const {
    Tokens ids;
    if (entry.continues) {
      stages_of(tokenizer_).encode(text, true, ids);
    } else {
      ids = detail::encode_prompt(tokenizer_, text);
    }
    if (!entry.is_continued) append_end(ids);
    return {ids, ids, "", true};
  }

  [[nodiscard]] Record chat_record(const detail::Content& content) const {
    detail::ChatLabeler chat(tokenizer_, content);
    Tokens labels(chat.ids.size(), no_label);
    for (std::size_t i = content.first_counted; i < content.messages.size(); ++i) {
      // OpenAI's files give an answer that is not to be learnt a weight of 0.
      const detail::Value weight = content.messages[i]["weight"];
      if (content.messages[i]["role"].text() != "assistant" || (weight.is_number() && !weight)) continue;
      for (auto [at, end] = chat.answer(i); at < end; ++at) labels[at] = chat.ids[at];
    }
    return {chat.ids, labels, ""};
  }

  /// With no chat template, the answer follows its prompt. A line break parts them if no white space does.
  [[nodiscard]] Record pair_record(const detail::Content& content) const {
    std::string text;
    std::size_t prompt_bytes = 0;
    for (const detail::Value& message : content.messages) {
      const std::string& next = message["content"].text();
      const bool touches =
          !text.empty() && !next.empty() && !detail::is_space(text.back()) && !detail::is_space(next[0]);
      text += touches ? "\n" : "";
      prompt_bytes = text.size();
      text += next;
    }
    Record record = text_record(text, {});
    const Tokens prompt = tokenizer_.encode(text.substr(0, prompt_bytes));
    std::fill_n(record.labels.begin(), std::ranges::mismatch(record.ids, prompt).in1 - record.ids.begin(), no_label);
    record.is_text = false;
    return record;
  }

  Tokenizer tokenizer_;
  std::shared_ptr<const detail::RecordIndex> index_;
  Index size_ = 0;
  Index held_out_ = 0;
  bool is_held_out_ = false;
};

/// Checks every record of a text, JSONL, JSON or CSV file, or of a folder of them, and notes where each is. A broken
/// record is a FileError with its line.
inline Dataset read_dataset(const std::filesystem::path& path, const Tokenizer& tokenizer,
                            const DatasetOptions& options = {}) {
  return {path, tokenizer, options};
}

}  // namespace slimgrad::lm
