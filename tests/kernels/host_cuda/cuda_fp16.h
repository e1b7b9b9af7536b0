#pragma once

#include <torch/headeronly/util/Half.h>

using __half = torch::headeronly::Half;

inline float __half2float(__half x) { return x; }
inline __half __float2half_rn(float x) { return x; }
