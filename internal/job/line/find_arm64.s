//go:build !purego

#include "textflag.h"
#include "kernel_arm64.h"

// Registers:
//
//	R0      data               R1   offset of this step      R2  to
//	R8, R9  data, less the length of each probe's key
//	R7      pipes so far
//	R5      newlines           R12  how many
//	R6      equals             R13  how many

// MATCH marks the bytes of this step, in V0 to V3, that equal those of splat.
#define MATCH(splat, out) \
	VCMEQ splat.B16, V0.B16, V4.B16; \
	VCMEQ splat.B16, V1.B16, V5.B16; \
	VCMEQ splat.B16, V2.B16, V6.B16; \
	VCMEQ splat.B16, V3.B16, V7.B16; \
	BITS(out)

#define POPCOUNT(in, out) \
	FMOVD   in, F4;       \
	VCNT    V4.B8, V4.B8; \
	VUADDLV V4.B8, V4;    \
	FMOVD   F4, out

// EQUALS marks the '=' among the 16 bytes of in that follow either probe's key. For
// each of them, last has the byte before, and first0 and first1 the keys' first bytes.
#define EQUALS(in, last, first0, first1, out) \
	VCMEQ V27.B16, first0.B16, first0.B16; \
	VCMEQ V28.B16, last.B16, out.B16;      \
	VAND  out.B16, first0.B16, first0.B16; \
	VCMEQ V29.B16, first1.B16, first1.B16; \
	VCMEQ V30.B16, last.B16, out.B16;      \
	VAND  out.B16, first1.B16, first1.B16; \
	VORR  first0.B16, first1.B16, out.B16; \
	VCMEQ V26.B16, in.B16, in.B16;         \
	VAND  in.B16, out.B16, out.B16

// PROBE spreads the outer bytes of the probe at offset from R3, and moves data back by its length.
#define PROBE(offset, back, first, last) \
	MOVWU offset(R3), R10;     \
	SUB   R10, R0, back;       \
	MOVBU (offset+4)(R3), R10; \
	VDUP  R10, first.B16;      \
	MOVBU (offset+5)(R3), R10; \
	VDUP  R10, last.B16

// func findNEON(data *byte, from, to int, probes *[2]probe, pipes *uint32, newlines *newline, equals *uint32) (nNewlines, nEquals int)
TEXT ·findNEON(SB), NOSPLIT, $0-72
	MOVD  data+0(FP), R0
	MOVD  from+8(FP), R1
	MOVD  to+16(FP), R2
	MOVD  probes+24(FP), R3
	MOVD  pipes+32(FP), R4
	MOVD  newlines+40(FP), R5
	MOVD  equals+48(FP), R6
	MOVWU (R4), R7
	MOVD  ZR, R12
	MOVD  ZR, R13
	VMOVI $0x0a, V24.B16
	VMOVI $0x7c, V25.B16
	VMOVI $0x3d, V26.B16
	PROBE(0, R8, V27, V28)
	PROBE(8, R9, V29, V30)
	WEIGHTS(R10)

step:
	ADD  R1, R0, R10
	VLD1 (R10), [V0.B16, V1.B16, V2.B16, V3.B16]
	SUB  $1, R10
	VLD1 (R10), [V8.B16, V9.B16, V10.B16, V11.B16]
	ADD  R1, R8, R10
	VLD1 (R10), [V12.B16, V13.B16, V14.B16, V15.B16]
	ADD  R1, R9, R10
	VLD1 (R10), [V16.B16, V17.B16, V18.B16, V19.B16]
	MATCH(V24, R10)
	MATCH(V25, R11)

	// Each list gets an element whether or not a bit is set, and its count moves
	// only if one is. So a branch is taken only for a second bit in 64 bytes.
nextNewline:
	LOWEST(R10, R14)
	ADD  R1, R14
	SUB  $1, R10, R15
	BIC  R10, R15, R16      // the bits below the newline
	AND  R11, R16
	POPCOUNT(R16, R16)
	ADDW R7, R16
	ORR  R16<<32, R14
	MOVD R14, (R5)(R12<<3)
	CMP  $0, R10
	CINC NE, R12, R12
	AND  R15, R10
	CBNZ R10, nextNewline
	POPCOUNT(R11, R11)
	ADDW R11, R7

	EQUALS(V0, V8, V12, V16, V4)
	EQUALS(V1, V9, V13, V17, V5)
	EQUALS(V2, V10, V14, V18, V6)
	EQUALS(V3, V11, V15, V19, V7)
	BITS(R10)

nextEquals:
	LOWEST(R10, R14)
	ADD  R1, R14
	MOVW R14, (R6)(R13<<2)
	CMP  $0, R10
	CINC NE, R13, R13
	SUB  $1, R10, R15
	AND  R15, R10
	CBNZ R10, nextEquals

	ADD $64, R1
	CMP R2, R1
	BLT step

	MOVW R7, (R4)
	MOVD R12, nNewlines+56(FP)
	MOVD R13, nEquals+64(FP)
	RET
