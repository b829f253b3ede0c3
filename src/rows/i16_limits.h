// How large a block of the i16 family may be. Rounding adds under 6 to its 2-norm, and
// 46306^2 < 2^31, so by Cauchy-Schwarz the dot product of two such blocks cannot overflow.
#pragma once

#define TP_I16_MAX_NORM 46300.0F
#define TP_I16_MAX_LEVEL 32767.0F

// Winograd's identity adds a level of one operand to a level of the other.
#define TP_I16_MAX_ADDED_LEVEL 16383.0F
