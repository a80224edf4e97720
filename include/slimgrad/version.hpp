#pragma once

// The library's version. CMakeLists.txt reads the three numbers from here.

// NOLINTBEGIN(modernize-macro-to-enum): `#if` cannot read an enum
#define SLIMGRAD_VERSION_MAJOR 0
#define SLIMGRAD_VERSION_MINOR 1
#define SLIMGRAD_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

/// One number for comparing versions, as in `#if SLIMGRAD_VERSION >= 10203` for 1.2.3 or later.
#define SLIMGRAD_VERSION (SLIMGRAD_VERSION_MAJOR * 10000 + SLIMGRAD_VERSION_MINOR * 100 + SLIMGRAD_VERSION_PATCH)

// The outer macro expands its argument before the inner one quotes it.
#define SLIMGRAD_QUOTE_TOKENS(tokens) #tokens
#define SLIMGRAD_QUOTE(macro) SLIMGRAD_QUOTE_TOKENS(macro)

/// The version as a string literal, such as "1.2.3".
#define SLIMGRAD_VERSION_STRING          \
  SLIMGRAD_QUOTE(SLIMGRAD_VERSION_MAJOR) \
  "." SLIMGRAD_QUOTE(SLIMGRAD_VERSION_MINOR) "." SLIMGRAD_QUOTE(SLIMGRAD_VERSION_PATCH)
