//go:build !purego

#include "textflag.h"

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

// func find(data *byte, from, to int, probes *[2]probe, pipes *uint32, newlines *newline, equals *uint32) (nNewlines, nEquals int)
TEXT ·find(SB), NOSPLIT, $0-72
	MOVQ data+0(FP), SI
	MOVQ from+8(FP), DX
	SPLAT(0x0a, X8, Y8)
	SPLAT(0x7c, X9, Y9)
	SPLAT(0x3d, X10, Y10)

	// R8 and R9 trail the data by the length of each key.
	MOVQ         probes+24(FP), BX
	MOVQ         SI, R8
	MOVL         0(BX), AX
	SUBQ         AX, R8
	VPBROADCASTB 4(BX), Y11
	VPBROADCASTB 5(BX), Y12
	MOVQ         SI, R9
	MOVL         8(BX), AX
	SUBQ         AX, R9
	VPBROADCASTB 12(BX), Y13
	VPBROADCASTB 13(BX), Y14

	MOVQ pipes+32(FP), AX
	MOVL (AX), R10
	MOVQ newlines+40(FP), DI
	MOVQ equals+48(FP), R11
	XORL R12, R12            // newlines written
	XORL R13, R13            // equals written

step:
	VMOVDQU  (SI)(DX*1), Y0
	VMOVDQU  32(SI)(DX*1), Y1
	VPCMPEQB Y0, Y8, Y2
	VPCMPEQB Y1, Y8, Y3
	BITS(Y2, Y3, AX)
	VPCMPEQB Y0, Y9, Y2
	VPCMPEQB Y1, Y9, Y3
	BITS(Y2, Y3, BX)

	// Each list gets an element whether or not a bit is set, and its count moves
	// only if one is. So the branch is taken only for a second bit in 64 bytes,
	// and is well predicted.
nextNewline:
	TZCNTQ  AX, CX
	BZHIQ   CX, BX, R14
	POPCNTQ R14, R14
	ADDL    DX, CX
	ADDL    R10, R14
	MOVL    CX, 0(DI)(R12*8)
	MOVL    R14, 4(DI)(R12*8)
	CMPQ    AX, $1
	SBBQ    $-1, R12
	BLSRQ   AX, AX
	JNE     nextNewline
	POPCNTQ BX, BX
	ADDL    BX, R10

	EQUALS(0, Y0, Y2)
	EQUALS(32, Y1, Y3)
	BITS(Y2, Y3, AX)

nextEquals:
	TZCNTQ AX, CX
	ADDL   DX, CX
	MOVL   CX, (R11)(R13*4)
	CMPQ   AX, $1
	SBBQ   $-1, R13
	BLSRQ  AX, AX
	JNE    nextEquals

	ADDQ $64, DX
	CMPQ DX, to+16(FP)
	JLT  step

	MOVQ pipes+32(FP), AX
	MOVL R10, (AX)
	MOVQ R12, nNewlines+56(FP)
	MOVQ R13, nEquals+64(FP)
	VZEROUPPER
	RET

// The 32 bytes at lastBytes+n keep the last n bytes of a vector.
DATA lastBytes<>+32(SB)/8, $-1
DATA lastBytes<>+40(SB)/8, $-1
DATA lastBytes<>+48(SB)/8, $-1
DATA lastBytes<>+56(SB)/8, $-1
GLOBL lastBytes<>(SB), RODATA|NOPTR, $64

// DIGITS and HEX mark in Y1 the bytes at BX of their class. Adding moves the
// class to the bottom of the signed range, where one comparison finds it.
#define DIGITS \
	VPADDB   (BX), Y4, Y1; \
	VPCMPGTB Y1, Y5, Y1

#define HEX \
	DIGITS;                \
	VPOR     (BX), Y6, Y2; \
	VPADDB   Y2, Y7, Y2;   \
	VPCMPGTB Y2, Y8, Y2;   \
	VPOR     Y1, Y2, Y1

// FIELD wants least to most marked bytes and then a '|', and moves BX past
// them. It leaves the length in AX.
#define FIELD(least, most) \
	VPMOVMSKB Y1, AX;             \
	NOTL      AX;                 \
	TZCNTL    AX, AX;             \
	LEAL      -least(AX), CX;     \
	CMPL      CX, $(most-least);  \
	JHI       done;               \
	CMPB      (BX)(AX*1), $0x7c;  \
	JNE       done;               \
	LEAQ      1(BX)(AX*1), BX

// func heads(data *byte, newlines *newline, n int, extents *Extent, ids *pcommon.TraceID) int
TEXT ·heads(SB), NOSPLIT, $0-48
	MOVQ data+0(FP), SI
	MOVQ newlines+8(FP), DI
	MOVQ n+16(FP), R8
	MOVQ extents+24(FP), R9
	MOVQ ids+32(FP), R10
	LEAQ lastBytes<>(SB), R11
	SPLAT(0x50, X4, Y4)       // 0x80 - '0'
	SPLAT(0x8a, X5, Y5)       // 0x80 + 10
	SPLAT(0x20, X6, Y6)       // to lower case
	SPLAT(0x1f, X7, Y7)       // 0x80 - 'a'
	SPLAT(0x86, X8, Y8)       // 0x80 + 6
	SPLAT(0x39, X9, Y9)       // '9'
	SPLAT(0x09, X10, Y10)
	SPLAT(0x0f, X11, Y11)
	MOVL         $0x0110, AX  // 16 x the first digit + the second
	VMOVD        AX, X12
	VPBROADCASTW X12, Y12
	XORL         DX, DX

line:
	MOVL 12(DI)(DX*8), AX
	SUBL 4(DI)(DX*8), AX
	CMPL AX, $8
	JNE  done

	// The extent. One CR is trimmed here; a second is left to Parse.
	MOVL  0(DI)(DX*8), BX
	INCL  BX
	MOVL  BX, 0(R9)(DX*8)
	ADDQ  SI, BX
	MOVL  8(DI)(DX*8), CX
	XORL  AX, AX
	CMPB  -1(SI)(CX*1), $0x0d
	SETEQ AL
	SUBL  AX, CX
	CMPB  -1(SI)(CX*1), $0x0d
	JEQ   done
	MOVL  CX, 4(R9)(DX*8)

	// The trace id: take the 32 bytes that end with it, turn digits into
	// nibbles, zero what came before it, and pack.
	HEX
	FIELD(1, 32)
	VMOVDQU    -33(BX), Y0
	VPCMPGTB   Y9, Y0, Y1
	VPAND      Y10, Y1, Y1
	VPAND      Y11, Y0, Y0
	VPADDB     Y1, Y0, Y0
	VPAND      (R11)(AX*1), Y0, Y0
	VPMADDUBSW Y12, Y0, Y0
	VPACKUSWB  Y0, Y0, Y0
	VPERMQ     $0x08, Y0, Y0
	VMOVDQU    X0, (R10)

	// Start time, span id, parent and duration. 18 digits cannot overflow.
	DIGITS
	FIELD(1, 18)
	HEX
	FIELD(1, 16)
	HEX
	FIELD(0, 16)
	DIGITS
	FIELD(1, 18)

	ADDQ $16, R10
	INCQ DX
	CMPQ DX, R8
	JLT  line

done:
	MOVQ DX, ret+40(FP)
	VZEROUPPER
	RET
