#pragma once

// One file from the hub, through libcurl.

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <curl/curl.h>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <openssl/evp.h>
#include <string>
#include <string_view>
#include <sys/file.h>
#include <system_error>
#include <utility>
#include <vector>

#include "terminal.hpp"

namespace cli {

class Request {
 public:
  long status = 0;
  std::map<std::string, std::string> headers;  // In lower case. Of a chain of redirects, the hub's own are the first's.

  Request(const std::string& url, const std::string& token) : url_(url) {
    if (!curl_) throw std::bad_alloc();
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "slimgrad");
    set(CURLOPT_ERRORBUFFER, error_);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 8L);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 20L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, 60L);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_HEADERFUNCTION, +on_header);
    // The curl program honours these, and its library does not.
    bundle_ = lm_detail::environment("CURL_CA_BUNDLE", lm_detail::environment("SSL_CERT_FILE"));
    if (!bundle_.empty()) set(CURLOPT_CAINFO, bundle_.c_str());
    if (token.empty()) return;
    // libcurl does not pass it on to another host.
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, token.c_str());
  }

  /// Throws unless the server answers, with any status.
  void head() {
    set(CURLOPT_NOBODY, 1L);
    if (const CURLcode code = perform(); code != CURLE_OK && code != CURLE_HTTP_RETURNED_ERROR)
      fail<sg::FileError>(url_, ": ", why(code));
  }

  /// Hands the bytes from `offset` on to `take`, which returns false to give up.
  CURLcode get(std::size_t offset, std::function<bool(std::string_view)> take) {
    set(CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(offset));
    set(CURLOPT_WRITEDATA, &take);
    set(
        CURLOPT_WRITEFUNCTION, +[](char* data, std::size_t /*one*/, std::size_t bytes, void* taker) {
          return (*static_cast<std::function<bool(std::string_view)>*>(taker))({data, bytes}) ? bytes : 0;
        });
    return perform();
  }

  [[nodiscard]] std::string why(CURLcode code) const { return error_[0] != '\0' ? error_ : curl_easy_strerror(code); }

 private:
  template <std::copyable Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  CURLcode perform() {
    const CURLcode code = curl_easy_perform(curl_.get());
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return code;
  }

  static std::size_t on_header(char* data, std::size_t /*one*/, std::size_t bytes, void* self) {
    const std::string_view line(data, bytes);
    if (const std::size_t colon = line.find(':'); colon != std::string::npos) {
      const std::string name = lm_detail::lower_case(line.substr(0, colon));
      std::string& value = static_cast<Request*>(self)->headers[name];
      if (value.empty() || !name.starts_with("x-")) value = lm_detail::trimmed(line.substr(colon + 1));
    }
    return bytes;
  }

  std::string url_;
  std::string bundle_;
  char error_[CURL_ERROR_SIZE] = {};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

/// What the hub calls a file: its SHA-256, or for a small one git's SHA-1.
inline std::string checksum_of(const Path& path, bool is_git) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(context.get(), is_git ? EVP_sha1() : EVP_sha256());
  const std::string start = text_of("blob ", std::filesystem::file_size(path));
  if (is_git) EVP_DigestUpdate(context.get(), start.c_str(), start.size() + 1);
  std::ifstream file(path, std::ios::binary);
  for (std::vector<char> piece(1 << 20); file.read(piece.data(), std::ssize(piece)).gcount() > 0;)
    EVP_DigestUpdate(context.get(), piece.data(), file.gcount());
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned length = 0;
  EVP_DigestFinal(context.get(), digest, &length);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += {"0123456789abcdef"[digest[i] >> 4], "0123456789abcdef"[digest[i] & 15]};
  return hex;
}

/// Makes `blob`, whose name is its checksum. What has come stays in a file beside it, from which a later call goes on.
inline void download(const std::string& url, const std::string& token, const Path& blob, std::size_t size,
                     const std::function<void(std::size_t)>& show) {
  const Path partial = blob.string() + ".incomplete";
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(partial.c_str(), "abe"), std::fclose);
  if (!file) fail<sg::FileError>("'", partial.string(), "' cannot be written: ", std::strerror(errno));
  flock(fileno(file.get()), LOCK_EX);  // Another rank may be fetching it.
  std::error_code ignored;
  if (std::filesystem::exists(blob)) return void(std::filesystem::remove(partial, ignored));
  const std::string checksum = blob.filename();
  bool has_restarted = false;
  for (int idle = 0;;) {
    const std::size_t before = std::filesystem::file_size(partial);
    std::size_t done = before;
    int cause = 0;
    Request request(url, token);
    const CURLcode code = size > 0 && done >= size ? CURLE_OK : request.get(done, [&](std::string_view piece) {
      if (std::fwrite(piece.data(), 1, piece.size(), file.get()) != piece.size()) cause = errno;
      show(done += piece.size());
      return cause == 0 && (size == 0 || done <= size);
    });
    if (std::fflush(file.get()) != 0 || cause != 0)
      fail<sg::FileError>("'", partial.string(), "' cannot be written: ", std::strerror(cause != 0 ? cause : errno));
    const bool has_ended = (code == CURLE_OK && done >= size) || (size > 0 && done > size);
    if (has_ended && checksum_of(partial, checksum.size() == 40) == checksum)
      return std::filesystem::rename(partial, blob);
    if (has_ended || code == CURLE_RANGE_ERROR) {
      std::filesystem::resize_file(partial, 0);
      if (std::exchange(has_restarted, true) || before == 0)
        fail<sg::FileError>(url, ": ", has_ended ? "what came does not match its checksum" : request.why(code));
    } else if (done == before && ++idle == 3) {
      fail<sg::FileError>(url, ": ", request.why(code), ". The same command goes on from the ", done >> 20,
                          " MiB that have come");
    }
  }
}

}  // namespace cli
