//go:build !purego

#include "textflag.h"

// func Prefetch(text []byte)
TEXT ·Prefetch(SB), NOSPLIT, $0-24
	MOVQ    text_base+0(FP), AX
	MOVQ    text_len+8(FP), CX
	MOVQ    $512, DX
	CMPQ    CX, DX
	CMOVQGT DX, CX
	ADDQ    AX, CX
	ANDQ    $-64, AX

next:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	CMPQ       AX, CX
	JB         next
	RET
