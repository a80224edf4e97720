#pragma once

// Text files are UTF-8, or whatever their byte order mark says. ICU does the decoding.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <unicode/ucnv.h>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/settings.hpp"
#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail {

inline constexpr std::size_t most_record_bytes = 16 << 20;

/// Where a record lies in its file.
struct Extent {
  std::uint64_t offset = 0;
  std::uint32_t bytes = 0;
  std::uint32_t line = 1;
};

class TextFile {
 public:
  Path path;
  std::string name;  // As the user gave it.

  explicit TextFile(const Path& given) : path(std::filesystem::absolute(given)), name(given.string()), stamp_(stamp()) {
    const std::string start = bytes_at(0, std::min<std::uint64_t>(size(), 5));
    UErrorCode status = U_ZERO_ERROR;
    const char* const marked =
        ucnv_detectUnicodeSignature(start.data(), static_cast<std::int32_t>(start.size()), &mark_bytes_, &status);
    encoding_ = marked != nullptr ? marked : "UTF-8";
    if (!encoding_.starts_with("UTF-") || encoding_ == "UTF-7" || encoding_ == "UTF-EBCDIC")
      encoding_ = "UTF-8", mark_bytes_ = 0;
  }

  [[nodiscard]] std::uint64_t size() const { return stamp_.first; }

  /// As UTF-8, with every line ending in LF.
  [[nodiscard]] std::string read(const Extent& extent) const {
    if (stamp() != stamp_) fail<FileError>("'", name, "' has changed since it was read");
    const std::string bytes = bytes_at(extent.offset, extent.bytes);
    const icu::UnicodeString text(bytes.data(), static_cast<std::int32_t>(bytes.size()), encoding_.c_str());
    return with_lf_endings(utf8_of(text));
  }

  [[noreturn]] void refuse(std::uint32_t line, const std::string& why) const {
    fail<FileError>(name, ":", line, ": ", why);
  }

  /// Goes through the file once, a byte of UTF-8 at a time. A line's end is one LF, however it is stored.
  class Reader {
   public:
    std::uint32_t line = 1;
    std::uint64_t offset;  // In the file, of what comes next.

    explicit Reader(const TextFile& file)
        : offset(file.mark_bytes_),
          file_(file),
          in_(file.path, std::ios::binary),
          unit_(file.encoding_[4] == '8'   ? 1
                : file.encoding_[4] == '1' ? 2
                                           : 4),
          from_(ucnv_open(file.encoding_.c_str(), &status_)),
          to_(ucnv_open("UTF-8", &status_)) {
      in_.seekg(file.mark_bytes_);
      ucnv_setToUCallBack(from_.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status_);
    }

    /// -1 at the end.
    int peek() {
      const int byte = raw_peek();
      return byte == '\r' ? '\n' : byte;
    }

    int get() {
      const int byte = raw_peek();
      if (byte < 0) return byte;
      if (byte == 0) refuse_encoding();
      ++at_;
      offset += unit_ == 1 ? 1 : is_continuation(static_cast<char>(byte)) ? 0 : byte >= 0xF0 ? 4 : unit_;
      if (byte == '\r' && raw_peek() == '\n') ++at_, offset += unit_;
      if (byte != '\r' && byte != '\n') return byte;
      return ++line, '\n';
    }

    [[nodiscard]] Extent here() const { return {offset, 0, line}; }

    /// From `start` to here.
    [[nodiscard]] Extent since(const Extent& start) const {
      if (offset - start.offset > most_record_bytes * unit_)
        file_.refuse(start.line, text_of("the record is longer than the limit of ", most_record_bytes >> 20, " MiB"));
      return {start.offset, static_cast<std::uint32_t>(offset - start.offset), start.line};
    }

   private:
    int raw_peek() {
      while (at_ == decoded_.size()) {
        if (failed(status_)) refuse_encoding();
        if (!in_) return -1;
        refill();
      }
      return static_cast<unsigned char>(decoded_[at_]);
    }

    void refill() {
      in_.read(raw_.data(), std::ssize(raw_));
      if (in_.bad()) file_.refuse(line, "the file cannot be read");
      decoded_.resize(2 * raw_.size());
      char* target = decoded_.data();
      const char* source = raw_.data();
      ucnv_convertEx(to_.getAlias(), from_.getAlias(), &target, target + decoded_.size(), &source,
                     source + in_.gcount(), pivot_.data(), &pivot_source_, &pivot_target_,
                     pivot_.data() + pivot_.size(), 0, in_ ? 0 : 1, &status_);
      decoded_.resize(target - decoded_.data());
      at_ = 0;
    }

    [[noreturn]] void refuse_encoding() const {
      file_.refuse(line, "this is not " + file_.encoding_ +
                             " text. Save the file as UTF-8; Parquet, spreadsheets and archives must first be exported "
                             "to JSONL or CSV");
    }

    const TextFile& file_;
    std::ifstream in_;
    unsigned unit_;  // The bytes that the file takes for an ASCII character.
    UErrorCode status_ = U_ZERO_ERROR;
    icu::LocalUConverterPointer from_, to_;
    std::vector<char> raw_ = std::vector<char>(64 << 10);
    std::vector<UChar> pivot_ = std::vector<UChar>(1024);
    UChar* pivot_source_ = pivot_.data();
    UChar* pivot_target_ = pivot_.data();
    std::string decoded_;
    std::size_t at_ = 0;
  };

 private:
  using Stamp = std::pair<std::uint64_t, std::filesystem::file_time_type>;

  [[nodiscard]] Stamp stamp() const {
    std::error_code error;
    const std::uint64_t bytes = std::filesystem::file_size(path, error);
    if (error) fail<FileError>("'", name, "' cannot be read: ", error.message());
    return {bytes, std::filesystem::last_write_time(path, error)};
  }

  [[nodiscard]] std::string bytes_at(std::uint64_t offset, std::size_t count) const {
    std::string bytes(count, '\0');
    if (!std::ifstream(path, std::ios::binary)
             .seekg(static_cast<std::streamoff>(offset))
             .read(bytes.data(), static_cast<std::streamsize>(count)))
      fail<FileError>("'", name, "' cannot be read");
    return bytes;
  }

  Stamp stamp_;
  std::string encoding_;
  std::int32_t mark_bytes_ = 0;
};

}  // namespace slimgrad::lm::detail
