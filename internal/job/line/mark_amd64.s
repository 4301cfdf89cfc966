//go:build !purego

#include "textflag.h"
#include "go_asm.h"
#include "kernel_amd64.h"

// Looking up a byte's low four bits here gives that byte only if it is LF or CR.
DATA lineEnds<>+0(SB)/8, $0x8080808080808080
DATA lineEnds<>+8(SB)/8, $0x80800d80800a8080
GLOBL lineEnds<>(SB), RODATA|NOPTR, $16

// Both kernels use these registers:
//
//	SI      this step's bytes      DX  where they end
//	R8, R9  SI, less the probe's near and far
//	DI      this step's bits

// ENTER wants the length in DX and the probe in BX.
#define ENTER \
	ADDQ SI, DX;             \
	MOVQ SI, R8;             \
	SUBQ probe_near(BX), R8; \
	MOVQ SI, R9;             \
	SUBQ probe_far(BX), R9

// Bytes that the operating system has just copied are not always in L2.
#define NEXT(again) \
	PREFETCHT0 1024(SI);            \
	PREFETCHT0 1088(SI);            \
	ADDQ       $const_markStep, SI; \
	ADDQ       $const_markStep, R8; \
	ADDQ       $const_markStep, R9; \
	ADDQ       $(const_markStep/8), DI; \
	CMPQ       SI, DX;              \
	JCS        again

#define MARK32(at) \
	VMOVDQU   at(SI), Y0;                 \
	VPSHUFB   Y0, Y8, Y1;                 \
	VPCMPEQB  Y0, Y1, Y1;                 \
	VPMOVMSKB Y1, AX;                     \
	MOVL      AX, (scratch_ends+at/8)(DI); \
	VPSHUFB   at(R8), Y9, Y2;             \
	VPCMPEQB  at(R9), Y2, Y2;             \
	VPCMPEQB  Y0, Y10, Y0;                \
	VPAND     Y0, Y2, Y2;                 \
	VPMOVMSKB Y2, CX;                     \
	MOVL      CX, (scratch_keys+at/8)(DI)

// func markAVX2(data *byte, n int, p *probe, s *scratch)
TEXT ·markAVX2(SB), NOSPLIT, $0-32
	MOVQ data+0(FP), SI
	MOVQ n+8(FP), DX
	MOVQ p+16(FP), BX
	MOVQ s+24(FP), DI
	ENTER
	VBROADCASTI128 lineEnds<>(SB), Y8
	VBROADCASTI128 probe_table(BX), Y9
	SPLAT(0x3d, X10, Y10)
	PCALIGN $32

step:
	MARK32(0)
	MARK32(32)
	MARK32(64)
	MARK32(96)
	NEXT(step)
	VZEROUPPER
	RET

// A byte of Z2 is zero at an '=' that passes the probe. 0xf6 makes VPTERNLOGQ do Z2 |= Z0 ^ Z10.
#define MARK64(at) \
	VMOVDQU8   at(SI), Z0;                 \
	VPSHUFB    Z0, Z8, Z1;                 \
	VPCMPEQB   Z0, Z1, K1;                 \
	KMOVQ      K1, (scratch_ends+at/8)(DI); \
	VPSHUFB    at(R8), Z9, Z2;             \
	VPXORQ     at(R9), Z2, Z2;             \
	VPTERNLOGQ $0xf6, Z0, Z10, Z2;         \
	VPTESTNMB  Z2, Z2, K2;                 \
	KMOVQ      K2, (scratch_keys+at/8)(DI)

// func markAVX512(data *byte, n int, p *probe, s *scratch)
TEXT ·markAVX512(SB), NOSPLIT, $0-32
	MOVQ data+0(FP), SI
	MOVQ n+8(FP), DX
	MOVQ p+16(FP), BX
	MOVQ s+24(FP), DI
	ENTER
	VBROADCASTI32X4 lineEnds<>(SB), Z8
	VBROADCASTI32X4 probe_table(BX), Z9
	SPLAT(0x3d, X10, Z10)
	PCALIGN $32

step:
	MARK64(0)
	MARK64(64)
	NEXT(step)
	VZEROUPPER
	RET
