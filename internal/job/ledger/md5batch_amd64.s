//go:build !purego

#include "textflag.h"

// Registers:
//
//	R8 to R15  each lane's block       DI  the block's 16 words, each from every lane
//	Y0 to Y3   the state               SI  this step's sines
//	Y8 to Y11  the state before this block
//	Y15        all ones

// WORDS turns 16 bytes of each lane into four words of all lanes.
#define WORDS(at) \
	VMOVDQU     at(R8), X4;          \
	VMOVDQU     at(R9), X5;          \
	VMOVDQU     at(R10), X6;         \
	VMOVDQU     at(R11), X7;         \
	VINSERTI128 $1, at(R12), Y4, Y4; \
	VINSERTI128 $1, at(R13), Y5, Y5; \
	VINSERTI128 $1, at(R14), Y6, Y6; \
	VINSERTI128 $1, at(R15), Y7, Y7; \
	VPUNPCKLDQ  Y5, Y4, Y12;         \
	VPUNPCKHDQ  Y5, Y4, Y4;          \
	VPUNPCKLDQ  Y7, Y6, Y5;          \
	VPUNPCKHDQ  Y7, Y6, Y6;          \
	VPUNPCKLQDQ Y5, Y12, Y7;         \
	VPUNPCKHQDQ Y5, Y12, Y12;        \
	VPUNPCKLQDQ Y6, Y4, Y5;          \
	VPUNPCKHQDQ Y6, Y4, Y4;          \
	VMOVDQU     Y7, (8*at)(DI);      \
	VMOVDQU     Y12, (8*at+32)(DI);  \
	VMOVDQU     Y5, (8*at+64)(DI);   \
	VMOVDQU     Y4, (8*at+96)(DI)

// These are the four functions of RFC 1321, 3.4, into Y4. b comes last, since the step before has only just made it.
#define F(b, c, d) VPXOR c, d, Y4; VPAND b, Y4, Y4; VPXOR d, Y4, Y4
#define G(b, c, d) VPANDN c, d, Y5; VPAND b, d, Y4; VPOR Y5, Y4, Y4
#define H(b, c, d) VPXOR c, d, Y4; VPXOR b, Y4, Y4
#define I(b, c, d) VPXOR Y15, d, Y4; VPOR b, Y4, Y4; VPXOR c, Y4, Y4

// STEP adds the ith word, of a round's order, and the ith sine to a, then Y4, and rotates it onto b.
#define STEP(i, first, stride, a, b, bits) \
	VPADDD (32*((first+stride*(i))%16))(DI), a, a; \
	VPADDD (32*(i))(SI), a, a;                     \
	VPADDD Y4, a, a;                               \
	VPSLLD $bits, a, Y4;                           \
	VPSRLD $(32-bits), a, a;                       \
	VPOR   Y4, a, a;                               \
	VPADDD b, a, a

#define FOUR(f, i, first, stride, r0, r1, r2, r3) \
	f(Y1, Y2, Y3); STEP(i, first, stride, Y0, Y1, r0);   \
	f(Y0, Y1, Y2); STEP(i+1, first, stride, Y3, Y0, r1); \
	f(Y3, Y0, Y1); STEP(i+2, first, stride, Y2, Y3, r2); \
	f(Y2, Y3, Y0); STEP(i+3, first, stride, Y1, Y2, r3)

// ROUND takes the words from first on, stride apart, and rotates by r0 to r3 in turn.
#define ROUND(f, first, stride, r0, r1, r2, r3) \
	FOUR(f, 0, first, stride, r0, r1, r2, r3);  \
	FOUR(f, 4, first, stride, r0, r1, r2, r3);  \
	FOUR(f, 8, first, stride, r0, r1, r2, r3);  \
	FOUR(f, 12, first, stride, r0, r1, r2, r3); \
	ADDQ $(16*32), SI

#define LANE(i, to) MOVQ (8*i)(BX), to; ADDQ AX, to

// func blocks(state *[4][lanes]uint32, text *byte, offsets *[lanes]int, n int)
TEXT ·blocks(SB), 0, $544-32
	MOVQ state+0(FP), DX
	MOVQ text+8(FP), AX
	MOVQ offsets+16(FP), BX
	MOVQ n+24(FP), CX
	LANE(0, R8)
	LANE(1, R9)
	LANE(2, R10)
	LANE(3, R11)
	LANE(4, R12)
	LANE(5, R13)
	LANE(6, R14)
	LANE(7, R15)
	LEAQ     31(SP), DI
	ANDQ     $~31, DI
	VPCMPEQD Y15, Y15, Y15
	VMOVDQU  0(DX), Y0
	VMOVDQU  32(DX), Y1
	VMOVDQU  64(DX), Y2
	VMOVDQU  96(DX), Y3

block:
	WORDS(0)
	WORDS(16)
	WORDS(32)
	WORDS(48)
	VMOVDQA Y0, Y8
	VMOVDQA Y1, Y9
	VMOVDQA Y2, Y10
	VMOVDQA Y3, Y11
	LEAQ    ·sines(SB), SI
	ROUND(F, 0, 1, 7, 12, 17, 22)
	ROUND(G, 1, 5, 5, 9, 14, 20)
	ROUND(H, 5, 3, 4, 11, 16, 23)
	ROUND(I, 0, 7, 6, 10, 15, 21)
	VPADDD  Y8, Y0, Y0
	VPADDD  Y9, Y1, Y1
	VPADDD  Y10, Y2, Y2
	VPADDD  Y11, Y3, Y3
	ADDQ    $64, R8
	ADDQ    $64, R9
	ADDQ    $64, R10
	ADDQ    $64, R11
	ADDQ    $64, R12
	ADDQ    $64, R13
	ADDQ    $64, R14
	ADDQ    $64, R15
	DECQ    CX
	JNE     block

	VMOVDQU Y0, 0(DX)
	VMOVDQU Y1, 32(DX)
	VMOVDQU Y2, 64(DX)
	VMOVDQU Y3, 96(DX)
	VZEROUPPER
	RET
