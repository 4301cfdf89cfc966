//go:build !purego

#include "textflag.h"
#include "kernel_arm64.h"

// The 32 bytes at lastBytes+n keep the last n bytes of two vectors.
DATA lastBytes<>+32(SB)/8, $-1
DATA lastBytes<>+40(SB)/8, $-1
DATA lastBytes<>+48(SB)/8, $-1
DATA lastBytes<>+56(SB)/8, $-1
GLOBL lastBytes<>(SB), RODATA|NOPTR, $64

// WITHIN marks the bytes of in from least to least+width.
#define WITHIN(in, least, width, out) \
	VSUB  least.B16, in.B16, out.B16; \
	VUMIN width.B16, out.B16, V8.B16; \
	VCMEQ V8.B16, out.B16, out.B16

#define DIGITS(in, out) WITHIN(in, V24, V25, out)

#define LETTERS(in, out) \
	VORR V26.B16, in.B16, out.B16; \
	WITHIN(out, V27, V28, out)

// CLASSIFY marks what is no digit, and what is no hex digit, in the 64 bytes at R12, and moves R12 past them.
#define CLASSIFY(noDigit, noHex) \
	VLD1.P 64(R12), [V0.B16, V1.B16, V2.B16, V3.B16]; \
	DIGITS(V0, V4);  \
	DIGITS(V1, V5);  \
	DIGITS(V2, V6);  \
	DIGITS(V3, V7);  \
	BITS(noDigit);   \
	LETTERS(V0, V4); \
	LETTERS(V1, V5); \
	LETTERS(V2, V6); \
	LETTERS(V3, V7); \
	BITS(noHex);     \
	MVN noDigit, noDigit; \
	BIC noHex, noDigit, noHex

// FIELD wants, at offset R8 from R7, least to most bytes whose bit in others is
// clear, and then a '|'. It moves R8 past them, and leaves the length in R9.
#define FIELD(others, least, most) \
	LSR   R8, others, R9;     \
	LOWEST(R9, R9);           \
	SUB   $least, R9, R12;    \
	CMP   $(most-least), R12; \
	BHI   done;               \
	ADD   R9, R8;             \
	MOVBU (R7)(R8), R12;      \
	CMP   $0x7c, R12;         \
	BNE   done;               \
	ADD   $1, R8

// NIBBLES leaves each hex digit's value in its low four bits: letters, which have bit 6, gain 9.
#define NIBBLES(v, keep) \
	VAND  keep.B16, v.B16, v.B16; \
	VUSHR $6, v.B16, V8.B16;      \
	VSLI  $3, V8.B16, V8.B16;     \
	VADD  V8.B16, v.B16, v.B16

// SLIDE moves 128 bits down by R8, which is 1 to 63, into low.
#define SLIDE(low, high) \
	NEG R8, R12;   \
	LSL R12, high; \
	LSR R8, low;   \
	ORR high, low

// func heads(data *byte, newlines *newline, n int, extents *Extent, ids *pcommon.TraceID) int
TEXT ·heads(SB), NOSPLIT, $0-48
	MOVD  data+0(FP), R0
	MOVD  newlines+8(FP), R1
	MOVD  n+16(FP), R2
	MOVD  extents+24(FP), R3
	MOVD  ids+32(FP), R4
	MOVD  $lastBytes<>(SB), R5
	VMOVI $0x30, V24.B16       // '0'
	VMOVI $9, V25.B16
	VMOVI $0x20, V26.B16       // to lower case
	VMOVI $0x61, V27.B16       // 'a'
	VMOVI $5, V28.B16
	WEIGHTS(R12)
	MOVD  ZR, R6

line:
	LDPW (R1), (R7, R10)
	LDPW 8(R1), (R8, R11)
	SUBW R10, R11
	CMPW $8, R11
	BNE  done

	// The extent, without the CRs, spaces and tabs at its end. The last '|' ends this loop.
	ADDW $1, R7

trim:
	SUB   $1, R8
	MOVBU (R0)(R8), R12
	CMP   $0x20, R12
	BHI   trimmed
	BEQ   trim
	CMP   $0x0d, R12
	BEQ   trim
	CMP   $0x09, R12
	BEQ   trim

trimmed:
	ADD  $1, R8
	STPW (R7, R8), (R3)
	ADD  R0, R7

	MOVD R7, R12
	CLASSIFY(R10, R11)
	CLASSIFY(R13, R14)
	MOVD ZR, R8

	// The trace id: take the 32 bytes that end with it, even ones in V0 and odd
	// ones in V1, zero what came before it, and pack.
	FIELD(R11, 1, 32)
	ADD    R9, R7, R12
	SUB    $32, R12
	VLD2   (R12), [V0.B16, V1.B16]
	ADD    R9, R5, R12
	VLD2   (R12), [V2.B16, V3.B16]
	NIBBLES(V0, V2)
	NIBBLES(V1, V3)
	VSLI   $4, V0.B16, V1.B16
	VST1.P [V1.B16], 16(R4)

	// The start time; 18 digits cannot overflow. Then slide the masks past it.
	FIELD(R10, 1, 18)
	SLIDE(R10, R13)
	SLIDE(R11, R14)
	ADD  R8, R7
	MOVD ZR, R8

	// Span id, parent and duration.
	FIELD(R11, 1, 16)
	FIELD(R11, 0, 16)
	FIELD(R10, 1, 18)

	ADD $8, R1
	ADD $8, R3
	ADD $1, R6
	CMP R2, R6
	BLT line

done:
	MOVD R6, ret+40(FP)
	RET
