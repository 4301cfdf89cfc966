// NEON cannot gather the top bits of a vector. So BITS gives each of 8 bytes a
// bit of its own, from V31, and adds neighbours until one word is left.
#define WEIGHTS(scratch) \
	MOVD $0x8040201008040201, scratch; \
	VDUP scratch, V31.D2

// BITS turns the 64 bytes of V4 to V7, each all ones or zero, into 64 bits. It overwrites them.
#define BITS(out) \
	VAND  V31.B16, V4.B16, V4.B16; \
	VAND  V31.B16, V5.B16, V5.B16; \
	VAND  V31.B16, V6.B16, V6.B16; \
	VAND  V31.B16, V7.B16, V7.B16; \
	VADDP V5.B16, V4.B16, V4.B16;  \
	VADDP V7.B16, V6.B16, V6.B16;  \
	VADDP V6.B16, V4.B16, V4.B16;  \
	VADDP V4.B16, V4.B16, V4.B16;  \
	VMOV  V4.D[0], out

// LOWEST is the index of the lowest set bit, or 64.
#define LOWEST(in, out) \
	RBIT in, out; \
	CLZ  out, out
