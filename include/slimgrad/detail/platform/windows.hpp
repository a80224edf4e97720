#pragma once

// The only header that includes <windows.h>, and what every call to it needs.

#ifdef _WIN32

#ifndef NOMINMAX
#define NOMINMAX
#endif
#ifdef WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#undef WIN32_LEAN_AND_MEAN
#endif

// It needs <windows.h> first.
#include <psapi.h>

#endif
