//go:build !purego

#include "textflag.h"

// func Prefetch(text []byte)
TEXT ·Prefetch(SB), NOSPLIT, $0-24
	MOVD text_base+0(FP), R0
	MOVD text_len+8(FP), R1
	MOVD $512, R2
	CMP  R2, R1
	CSEL GT, R2, R1, R1
	ADD  R0, R1
	AND  $-64, R0

next:
	PRFM (R0), PLDL1KEEP
	ADD  $64, R0
	CMP  R1, R0
	BLO  next
	RET
