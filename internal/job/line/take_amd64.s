//go:build !purego

#include "textflag.h"
#include "go_asm.h"
#include "kernel_amd64.h"

// The two kernels differ only in these macros. The rest is in take_amd64.h.

// The 32 bytes at lastBytes+n keep the last n bytes of a vector.
DATA lastBytes<>+32(SB)/8, $-1
DATA lastBytes<>+40(SB)/8, $-1
DATA lastBytes<>+48(SB)/8, $-1
DATA lastBytes<>+56(SB)/8, $-1
GLOBL lastBytes<>(SB), RODATA|NOPTR, $64

// Looking up a byte's low four bits here gives that byte only if it is a space or a tab.
DATA blanks<>+0(SB)/8, $0x8080808080808020
DATA blanks<>+8(SB)/8, $0x8080808080800980
GLOBL blanks<>(SB), RODATA|NOPTR, $16

// LENGTH wants least to most bytes between R13's lowest bit, which is at from, and its next. It clears
// the lowest, and leaves the place of the next in to.
#define LENGTH(from, to, least, most) \
	BLSRQ  R13, R13;            \
	TZCNTQ R13, to;             \
	SUBL   to, from;            \
	ADDL   $(most+1), from;     \
	CMPL   from, $(most-least); \
	JHI    done

#define CONSTANTS \
	SPLAT(0x30, X4, Y4); /* '0' */           \
	SPLAT(0x76, X5, Y5); /* 0x80 - 10 */     \
	SPLAT(0x20, X6, Y6); /* to lower case */ \
	SPLAT(0x61, X7, Y7); /* 'a' */           \
	SPLAT(0x7a, X8, Y8); /* 0x80 - 6 */      \
	SPLAT(0x7c, X9, Y9); /* '|' */           \
	SPLAT(0x57, X11, Y11) /* 'a' - 10 */

// BITS joins the top bits of the 64 bytes in lo and hi. It overwrites CX.
#define BITS(lo, hi, out) \
	VPMOVMSKB lo, out; \
	VPMOVMSKB hi, CX;  \
	SHLQ      $32, CX; \
	ORQ       CX, out

// CLASSIFY sets the top bit of what is no digit, and of what is no hex digit. Subtracting moves a class to
// the bottom of the range, and all that lies above it then gains the top bit from an addition that saturates.
#define CLASSIFY(from, noDigit, noHex) \
	VMOVDQU  from, noHex;          \
	VPSUBB   Y4, noHex, noDigit;   \
	VPADDUSB Y5, noDigit, noDigit; \
	VPOR     Y6, noHex, noHex;     \
	VPSUBB   Y7, noHex, noHex;     \
	VPADDUSB Y8, noHex, noHex;     \
	VPAND    noDigit, noHex, noHex

// NONZERO marks the bytes of a bitmap, from its DIth on, that have any bit set.
#define NONZERO(bitmap, out) \
	VPCMPEQB bitmap(R8)(DI*1), Y10, Y0;      \
	VPCMPEQB (bitmap+32)(R8)(DI*1), Y10, Y1; \
	BITS(Y0, Y1, out);                       \
	NOTQ     out

// NO_HEX32 marks what is no hex digit among the 32 bytes at BX.
#define NO_HEX32(out) \
	CLASSIFY((BX), Y0, Y1); \
	VPMOVMSKB Y1, out

// CLASSES marks what is no hex digit at BX. Of the hex digits, it marks the letters too.
#define CLASSES(letters, noHex) \
	CLASSIFY((BX), Y0, Y1);   \
	CLASSIFY(32(BX), Y2, Y3); \
	BITS(Y0, Y2, letters);    \
	BITS(Y1, Y3, noHex)

// PIPES marks the '|' from BX+at on.
#define PIPES(at, out) \
	VPCMPEQB at(BX), Y9, Y0;      \
	VPCMPEQB (at+32)(BX), Y9, Y1; \
	BITS(Y0, Y1, out)

// NIBBLES gives each hex digit of 32 bytes its value, in Y0.
#define NIBBLES(from) \
	VPOR    from, Y6, Y0; \
	VPSUBB  Y11, Y0, Y1;  \
	VPSUBB  Y4, Y0, Y0;   \
	VPMINUB Y1, Y0, Y0

// STORE_BYTES writes the 16 words of Y0 as bytes.
#define STORE_BYTES(to) \
	VEXTRACTI128 $1, Y0, X1; \
	VPACKUSWB    X1, X0, X0; \
	VMOVDQU      X0, to

// func takeAVX2(data *byte, base, from, to int, p *probe, s *scratch, extents *Extent, ids *pcommon.TraceID, room int) (next, took, doubts int)
TEXT ·takeAVX2(SB), NOSPLIT, $56-96
#include "take_amd64.h"

#undef CONSTANTS
#undef NONZERO
#undef NO_HEX32
#undef CLASSES
#undef PIPES
#undef NIBBLES
#undef STORE_BYTES

// Hex digits differ in their low six bits, so VPERMB can look them up. Only letters have bit 6.
#define CONSTANTS \
	VMOVDQU8 ·hexDigits(SB), Z4; \
	VMOVDQU8 ·hexValues(SB), Z5; \
	SPLAT(0x40, X6, Z6);         \
	SPLAT(0x7c, X9, Z9)

#define NONZERO(bitmap, out) \
	VPCMPB $4, bitmap(R8)(DI*1), Z10, K1; \
	KMOVQ  K1, out

#define NO_HEX32(out) \
	VMOVDQU (BX), Y0;       \
	VPERMB  Z4, Z0, Z1;     \
	VPCMPB  $4, Y0, Y1, K1; \
	KMOVD   K1, out

#define CLASSES(letters, noHex) \
	VMOVDQU8 (BX), Z0;       \
	VPERMB   Z4, Z0, Z1;     \
	VPCMPB   $4, Z0, Z1, K1; \
	VPTESTMB Z0, Z6, K2;     \
	KMOVQ    K1, noHex;      \
	KMOVQ    K2, letters

#define PIPES(at, out) \
	VPCMPEQB at(BX), Z9, K1; \
	KMOVQ    K1, out

#define NIBBLES(from) \
	VMOVDQU from, Y0; \
	VPERMB  Z5, Z0, Z0

#define STORE_BYTES(to) VPMOVWB Y0, to

// func takeAVX512(data *byte, base, from, to int, p *probe, s *scratch, extents *Extent, ids *pcommon.TraceID, room int) (next, took, doubts int)
TEXT ·takeAVX512(SB), NOSPLIT, $56-96
#include "take_amd64.h"
