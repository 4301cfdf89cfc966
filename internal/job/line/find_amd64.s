//go:build !purego

#include "textflag.h"
#include "kernel_amd64.h"

// Both kernels use these registers:
//
//	SI      data               DX   offset of this step
//	R8, R9  data, less the length of each probe's key
//	R10     pipes so far
//	DI      newlines           R12  how many
//	R11     equals             R13  how many

// ENTER wants probes in BX and pipes in AX.
#define ENTER \
	MOVL (AX), R10; \
	MOVQ SI, R8;    \
	MOVL 0(BX), AX; \
	SUBQ AX, R8;    \
	MOVQ SI, R9;    \
	MOVL 8(BX), AX; \
	SUBQ AX, R9;    \
	XORL R12, R12;  \
	XORL R13, R13

// Each list gets an element whether or not a bit is set, and its count moves
// only if one is. So the branch is taken only for a second bit in 64 bytes,
// and is well predicted.

// LIST_NEWLINES wants the newlines' bits in AX and the pipes' in BX.
#define LIST_NEWLINES(again) \
again:                         \
	TZCNTQ  AX, CX;            \
	BZHIQ   CX, BX, R14;       \
	POPCNTQ R14, R14;          \
	ADDL    DX, CX;            \
	ADDL    R10, R14;          \
	MOVL    CX, 0(DI)(R12*8);  \
	MOVL    R14, 4(DI)(R12*8); \
	CMPQ    AX, $1;            \
	SBBQ    $-1, R12;          \
	BLSRQ   AX, AX;            \
	JNE     again;             \
	POPCNTQ BX, BX;            \
	ADDL    BX, R10

// LIST_EQUALS wants the candidates' bits in AX.
#define LIST_EQUALS(again) \
again:                       \
	TZCNTQ AX, CX;           \
	ADDL   DX, CX;           \
	MOVL   CX, (R11)(R13*4); \
	CMPQ   AX, $1;           \
	SBBQ   $-1, R13;         \
	BLSRQ  AX, AX;           \
	JNE    again

// A block that the kernel has just copied is not always in L2.
#define PREFETCH PREFETCHT0 1024(SI)(DX*1)

// EQUALS marks the '=' among the 32 bytes of in that follow either probe's key.
#define EQUALS(offset, in, out) \
	VMOVDQU  (offset-1)(SI)(DX*1), Y4;    \
	VPCMPEQB offset(R8)(DX*1), Y11, Y5;   \
	VPCMPEQB Y4, Y12, Y6;                 \
	VPAND    Y5, Y6, Y5;                  \
	VPCMPEQB offset(R9)(DX*1), Y13, Y6;   \
	VPCMPEQB Y4, Y14, Y4;                 \
	VPAND    Y4, Y6, Y6;                  \
	VPOR     Y5, Y6, Y5;                  \
	VPCMPEQB in, Y10, out;                \
	VPAND    Y5, out, out

// func findAVX2(data *byte, from, to int, probes *[2]probe, pipes *uint32, newlines *newline, equals *uint32) (nNewlines, nEquals int)
TEXT ·findAVX2(SB), NOSPLIT, $0-72
	MOVQ data+0(FP), SI
	MOVQ from+8(FP), DX
	MOVQ probes+24(FP), BX
	MOVQ pipes+32(FP), AX
	MOVQ newlines+40(FP), DI
	MOVQ equals+48(FP), R11
	ENTER
	SPLAT(0x0a, X8, Y8)
	SPLAT(0x7c, X9, Y9)
	SPLAT(0x3d, X10, Y10)
	VPBROADCASTB 4(BX), Y11
	VPBROADCASTB 5(BX), Y12
	VPBROADCASTB 12(BX), Y13
	VPBROADCASTB 13(BX), Y14

step:
	PREFETCH
	VMOVDQU  (SI)(DX*1), Y0
	VMOVDQU  32(SI)(DX*1), Y1
	VPCMPEQB Y0, Y8, Y2
	VPCMPEQB Y1, Y8, Y3
	BITS(Y2, Y3, AX)
	VPCMPEQB Y0, Y9, Y2
	VPCMPEQB Y1, Y9, Y3
	BITS(Y2, Y3, BX)
	LIST_NEWLINES(nextNewline)
	EQUALS(0, Y0, Y2)
	EQUALS(32, Y1, Y3)
	BITS(Y2, Y3, AX)
	LIST_EQUALS(nextEquals)
	ADDQ $64, DX
	CMPQ DX, to+16(FP)
	JLT  step

	MOVQ pipes+32(FP), AX
	MOVL R10, (AX)
	MOVQ R12, nNewlines+56(FP)
	MOVQ R13, nEquals+64(FP)
	VZEROUPPER
	RET

// func findAVX512(data *byte, from, to int, probes *[2]probe, pipes *uint32, newlines *newline, equals *uint32) (nNewlines, nEquals int)
TEXT ·findAVX512(SB), NOSPLIT, $0-72
	MOVQ data+0(FP), SI
	MOVQ from+8(FP), DX
	MOVQ probes+24(FP), BX
	MOVQ pipes+32(FP), AX
	MOVQ newlines+40(FP), DI
	MOVQ equals+48(FP), R11
	ENTER
	SPLAT(0x0a, X8, Z8)
	SPLAT(0x7c, X9, Z9)
	SPLAT(0x3d, X10, Z10)
	VPBROADCASTB 4(BX), Z11
	VPBROADCASTB 5(BX), Z12
	VPBROADCASTB 12(BX), Z13
	VPBROADCASTB 13(BX), Z14

step:
	PREFETCH
	VMOVDQU8 (SI)(DX*1), Z0
	VMOVDQU8 -1(SI)(DX*1), Z1
	VPCMPEQB Z0, Z8, K1
	VPCMPEQB Z0, Z9, K2
	KMOVQ    K1, AX
	KMOVQ    K2, BX
	LIST_NEWLINES(nextNewline)

	// A byte of Z2 or Z3 is zero where both of that key's bytes match.
	VPXORQ     (R8)(DX*1), Z11, Z2
	VPTERNLOGQ $0xf6, Z1, Z12, Z2  // Z2 |= Z1 ^ Z12
	VPXORQ     (R9)(DX*1), Z13, Z3
	VPTERNLOGQ $0xf6, Z1, Z14, Z3
	VPMINUB    Z2, Z3, Z2
	VPTERNLOGQ $0xf6, Z0, Z10, Z2
	VPTESTNMB  Z2, Z2, K3
	KMOVQ      K3, AX
	LIST_EQUALS(nextEquals)
	ADDQ $64, DX
	CMPQ DX, to+16(FP)
	JLT  step

	MOVQ pipes+32(FP), AX
	MOVL R10, (AX)
	MOVQ R12, nNewlines+56(FP)
	MOVQ R13, nEquals+64(FP)
	VZEROUPPER
	RET
