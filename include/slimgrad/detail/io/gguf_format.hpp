#pragma once

// A GGUF file is "GGUF", a version, the numbers of tensors and of metadata, the metadata, a description of each tensor,
// and then the tensors, each aligned. A shape is written with its last axis first.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace slimgrad::detail::io::gguf {

inline constexpr std::uint32_t version = 3;
inline constexpr std::uint32_t usual_alignment = 32;
inline constexpr const char* alignment_key = "general.alignment";
inline constexpr const char* alignment_rule = " must be a uint32, and a power of 2 up to 2^20";
inline constexpr std::size_t most_axes = 4;
inline constexpr std::size_t longest_name = 63;  // Of a tensor, for ggml.

inline bool is_alignment(const std::uint32_t* value) {
  return value != nullptr && std::has_single_bit(*value) && *value <= 1U << 20;
}

/// The names of the types of tensors, by number. Those that were withdrawn are empty.
inline constexpr std::string_view tensor_types[] = {
    "F32",    "F16",   "Q4_0",  "Q4_1",   "",      "",      "Q5_0",    "Q5_1",   "Q8_0",    "Q8_1",
    "Q2_K",   "Q3_K",  "Q4_K",  "Q5_K",   "Q6_K",  "Q8_K",  "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S",
    "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8",    "I16",   "I32",     "I64",    "F64",     "IQ1_M",
    "BF16",   "",      "",      "",       "TQ1_0", "TQ2_0", "",        "",       "",        "MXFP4"};

// The scalars of a MetadataValue are in the order of their numbers, among which that of an array is left out.
inline constexpr std::uint32_t array_type = 9;
inline constexpr std::size_t scalar_count = 12;
constexpr std::uint32_t type_of_scalar(std::size_t index) {
  return static_cast<std::uint32_t>(index < array_type ? index : index + 1);
}

}  // namespace slimgrad::detail::io::gguf
