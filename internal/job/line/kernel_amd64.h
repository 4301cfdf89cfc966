// SPLAT fills a vector with one byte. It overwrites AX.
#define SPLAT(value, x, y) \
	MOVL         $value, AX; \
	VMOVD        AX, x;      \
	VPBROADCASTB x, y
