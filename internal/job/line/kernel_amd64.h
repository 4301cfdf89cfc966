// SPLAT fills a vector with one byte.
#define SPLAT(value, x, y) \
	MOVL         $value, AX; \
	VMOVD        AX, x;      \
	VPBROADCASTB x, y

// BITS joins the top bits of the 64 bytes in lo and hi. It overwrites CX.
#define BITS(lo, hi, out) \
	VPMOVMSKB lo, out; \
	VPMOVMSKB hi, CX;  \
	SHLQ      $32, CX; \
	ORQ       CX, out
