//go:build !purego

#include "textflag.h"
#include "kernel_amd64.h"

// The 32 bytes at lastBytes+n keep the last n bytes of a vector.
DATA lastBytes<>+32(SB)/8, $-1
DATA lastBytes<>+40(SB)/8, $-1
DATA lastBytes<>+48(SB)/8, $-1
DATA lastBytes<>+56(SB)/8, $-1
GLOBL lastBytes<>(SB), RODATA|NOPTR, $64

// CLASSIFY marks the digits, and the hex digits, among 32 bytes of the line.
// Adding moves a class to the bottom of the signed range, where one comparison
// finds it.
#define CLASSIFY(offset, digits, hex) \
	VMOVDQU  offset(BX), Y13; \
	VPADDB   Y13, Y4, digits; \
	VPCMPGTB digits, Y5, digits; \
	VPOR     Y13, Y6, hex;    \
	VPADDB   hex, Y7, hex;    \
	VPCMPGTB hex, Y8, hex;    \
	VPOR     digits, hex, hex

// FIELD wants, at offset CX from BX, least to most bytes whose bit in others is
// clear, and then a '|'. It moves CX past them, and leaves the length, less least, in AX.
#define FIELD(others, least, most) \
	SHRXQ  CX, others, AX;      \
	TZCNTQ AX, AX;              \
	LEAL   1(CX)(AX*1), CX;     \
	SUBL   $least, AX;          \
	CMPL   AX, $(most-least);   \
	JHI    done;                \
	CMPB   -1(BX)(CX*1), $0x7c; \
	JNE    done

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

	// The extent. One CR is trimmed here; a second, or white space, is left to Parse.
	MOVL  0(DI)(DX*8), BX
	INCL  BX
	MOVL  BX, 0(R9)(DX*8)
	ADDQ  SI, BX
	MOVL  8(DI)(DX*8), CX
	XORL  AX, AX
	CMPB  -1(SI)(CX*1), $0x0d
	SETEQ AL
	SUBL  AX, CX
	CMPB  -1(SI)(CX*1), $0x20
	JLS   done
	MOVL  CX, 4(R9)(DX*8)

	// Classify the first 96 bytes at once: a load per field would make each wait
	// for the last. R12 marks what is no digit, R13 what is no hex digit.
	CLASSIFY(0, Y0, Y1)
	CLASSIFY(32, Y2, Y3)
	BITS(Y0, Y2, R12)
	BITS(Y1, Y3, R13)
	NOTQ R12
	NOTQ R13
	CLASSIFY(64, Y2, Y3)
	XORL CX, CX

	// The trace id: take the 32 bytes that end with it, turn digits into
	// nibbles, zero what came before it, and pack.
	FIELD(R13, 1, 32)
	VMOVDQU    -33(BX)(CX*1), Y0
	VPCMPGTB   Y9, Y0, Y1
	VPAND      Y10, Y1, Y1
	VPAND      Y11, Y0, Y0
	VPADDB     Y1, Y0, Y0
	VPAND      1(R11)(AX*1), Y0, Y0
	VPMADDUBSW Y12, Y0, Y0
	VPACKUSWB  Y0, Y0, Y0
	VPERMQ     $0x08, Y0, Y0
	VMOVDQU    X0, (R10)

	// The start time; 18 digits cannot overflow. Then slide the masks past it.
	FIELD(R12, 1, 18)
	VPMOVMSKB Y2, AX
	NOTQ      AX
	SHRQ      CX, AX, R12
	VPMOVMSKB Y3, AX
	NOTQ      AX
	SHRQ      CX, AX, R13
	ADDQ      CX, BX
	XORL      CX, CX

	// Span id, parent and duration.
	FIELD(R13, 1, 16)
	FIELD(R13, 0, 16)
	FIELD(R12, 1, 18)

	ADDQ $16, R10
	INCQ DX
	CMPQ DX, R8
	JLT  line

done:
	MOVQ DX, ret+40(FP)
	VZEROUPPER
	RET
