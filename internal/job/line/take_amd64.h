// The body of a taker. It has no branch that depends on a line's length, up to 500 bytes. Registers:
//
//	SI   data            R8   the scratch, moved so that a byte's bit has the byte's offset
//	R9   its extent      R10  its id         DX   where the line starts
//	DI   the first byte of the bitmaps that is wholly this line's. The next line's waits for nothing else.
//	R11  its LF          R12  where it ends
//	R15  the byte of keys that has its first key, or else its end
//	R14  not zero if it is in doubt

	MOVQ data+0(FP), SI
	MOVQ base+8(FP), AX
	MOVQ from+16(FP), DX
	MOVQ p+32(FP), BX
	MOVQ s+40(FP), R8
	MOVQ extents+48(FP), R9
	MOVQ ids+56(FP), R10
	SHRQ $3, AX
	SUBQ AX, R8
	MOVQ room+64(FP), AX
	LEAQ (R9)(AX*8), AX
	MOVQ AX, full-8(SP)
	MOVQ probe_usual(BX), AX
	MOVQ AX, usual-16(SP)
	MOVQ probe_beforeTag(BX), AX
	MOVQ AX, beforeTag-24(SP)
	MOVQ probe_beforeEnd(BX), AX
	MOVQ AX, beforeEnd-32(SP)
	MOVQ probe_fromEnd(BX), AX
	MOVQ AX, fromEnd-40(SP)
	LEAL 7(DX), DI
	SHRL $3, DI
	MOVQ $0, doubts+88(FP)
	CONSTANTS
	VPXOR X10, X10, X10
	MOVL           $0x0110, AX     // 16 x the first digit + the second
	VMOVD          AX, X12
	VPBROADCASTW   X12, Y12
	VBROADCASTI128 blanks<>(SB), Y13
	PCALIGN        $32

line:
	// Find the end and the first key. Neither is among the first 8 bytes of a line that passes the checks below.
	NONZERO(scratch_ends, AX)
	NONZERO(scratch_keys, R14)
	BLSMSKQ AX, R15
	ANDQ    R15, R14
	MOVQ    R14, R15
	ORQ     AX, R15
	TZCNTQ  R15, R15
	ADDL    DI, R15
	BLSRQ   R14, R14
	TZCNTQ  AX, AX
	JCS     long

ended:
	LEAL    1(DI)(AX*1), DI
	MOVBLZX (scratch_ends-1)(R8)(DI*1), AX
	TZCNTL  AX, AX
	LEAL    -8(AX)(DI*8), R11
	CMPQ    R11, to+24(FP)
	JGE     done

	MOVL R11, R12
	CMPB (SI)(R11*1), $0x0a
	JNE  cr

terminated:
	CMPB -1(SI)(R12*1), $0x20
	JLS  trim

trimmed:
	MOVL DX, 0(R9)
	MOVL R12, 4(R9)

	// The line is in doubt unless it has no key, or one with the usual value.
	MOVBLZX scratch_keys(R8)(R15*1), AX
	TZCNTL  AX, CX
	BLSRL   AX, AX
	ORQ     AX, R14
	LEAL    (CX)(R15*8), CX
	MOVQ    (SI)(CX*1), AX
	XORQ    usual-16(SP), AX
	SUBQ    R12, CX
	MOVQ    beforeTag-24(SP), BX
	CMPQ    CX, fromEnd-40(SP)
	CMOVQEQ beforeEnd-32(SP), BX
	ANDQ    BX, AX
	SARQ    $63, CX
	ANDQ    CX, AX
	ORQ     AX, R14

	// Fetch the next segment meanwhile, for which the marker would wait, and the index, which is not in cache.
	PREFETCHT0 const_segment(SI)(DX*1)
	PREFETCHT0 (const_segment+64)(SI)(DX*1)
	PREFETCHT0 (const_segment+128)(SI)(DX*1)
	PREFETCHT0 (const_segment+192)(SI)(DX*1)
	PREFETCHT0 512(R10)
	PREFETCHT0 256(R9)

	// The trace id: take the 32 bytes that end with it, turn digits into nibbles, zero what came before it, and pack.
	LEAQ       (SI)(DX*1), BX
	NO_HEX32(AX)
	TZCNTL     AX, AX
	JEQ        done
	LEAQ       1(BX)(AX*1), BX
	CMPB       -1(BX), $0x7c
	JNE        done
	NIBBLES(-33(BX))
	LEAQ       lastBytes<>(SB), CX
	VPAND      (CX)(AX*1), Y0, Y0
	VPMADDUBSW Y12, Y0, Y0
	STORE_BYTES((R10))

	// The next four bytes that are no hex digit end the start time, span id, parent and duration, and must be '|'.
	// Where they lie is the line's shape. A file has few, so each is checked once and then looked up.
	CLASSES(R12, R13)
	PIPES(0, R15)
	BLSRQ   R13, AX
	BLSRQ   AX, AX
	BLSRQ   AX, AX
	BLSMSKQ AX, AX
	JCS     done
	ANDQ    AX, R13
	ANDNQ   R13, R15, AX
	JNE     done
	MOVQ    $0x9e3779b97f4a7c15, AX
	IMULQ   R13, AX
	SHRQ    $(64-const_shapeBits), AX
	MOVQ    s+40(FP), CX
	LEAQ    (CX)(AX*8), CX
	CMPQ    R13, scratch_shapes(CX)
	JNE     newShape

shaped:
	TESTQ R12, scratch_decimals(CX)
	JNE   done

	// With the three after the names, that is seven '|' from BX on. Any more are in the tags, which hold no CR.
	PIPES(64, R13)
	LEAQ    (SI)(R11*1), R12
	SUBQ    BX, R12
	CMPQ    R12, $128
	JCS     short
	POPCNTQ R15, R15
	POPCNTQ R13, R13
	ADDL    R13, R15
	CMPL    R15, $7
	JCS     names

separated:
	TESTQ R14, R14
	JNE   doubt

taken:
	LEAL 1(R11), DX
	ADDQ $16, R10
	ADDQ $8, R9
	CMPQ R9, full-8(SP)
	JCS  line

done:
	MOVQ DX, next+72(FP)
	SUBQ extents+48(FP), R9
	SHRQ $3, R9
	MOVQ R9, took+80(FP)
	VZEROUPPER
	RET

long:
	ADDL   $64, DI
	MOVL   DI, R14 // in doubt, whatever its keys
	MOVL   DI, R15
	NONZERO(scratch_ends, AX)
	TZCNTQ AX, AX
	JCS    long
	JMP    ended

newShape:
	// Every register is in use, so these two wait on the stack.
	MOVQ   R13, shape-48(SP)
	MOVQ   CX, slot-56(SP)
	TZCNTQ R13, AX
	LEAL   -1(AX), CX
	CMPL   CX, $17 // 18 digits cannot overflow
	JHI    done
	LENGTH(AX, CX, 1, 16)
	LENGTH(CX, AX, 0, 16)
	LENGTH(AX, CX, 1, 64) // a duration is finite at any length that fits

	// The decimal fields lie below the first separator, and between the last two.
	MOVQ    shape-48(SP), R13
	BLSRQ   R13, AX
	BLSRQ   AX, AX
	BLSRQ   AX, CX
	XORQ    CX, AX
	SUBQ    AX, CX
	BLSMSKQ R13, AX
	ORQ     CX, AX
	ANDNQ   AX, R13, AX
	MOVQ    slot-56(SP), CX
	MOVQ    R13, scratch_shapes(CX)
	MOVQ    AX, scratch_decimals(CX)
	JMP     shaped

short:
	// Count in R15 the '|' among the R12 bytes at BX.
	XORL R15, R15
	JMP  count

names:
	ADDQ $128, BX
	SUBQ $128, R12

count:
	PIPES(0, R13)
	MOVL    $64, AX
	CMPQ    R12, AX
	CMOVQLT R12, AX
	BZHIQ   AX, R13, R13
	POPCNTQ R13, R13
	ADDL    R13, R15
	CMPL    R15, $7
	JCC     separated
	ADDQ    $64, BX
	SUBQ    $64, R12
	JGT     count
	JMP     done

cr:
	INCL R11
	LEAL 8(R11), DI
	SHRL $3, DI
	CMPB (SI)(R11*1), $0x0a
	JEQ  terminated
	JMP  done

trim:
	VMOVDQU   -32(SI)(R12*1), Y0
	VPSHUFB   Y0, Y13, Y1
	VPCMPEQB  Y0, Y1, Y1
	VPMOVMSKB Y1, AX
	NOTL      AX
	LZCNTL    AX, AX
	SUBQ      AX, R12
	CMPL      AX, $32
	JNE       trimmed
	CMPQ      R12, DX
	JGT       trim
	JMP       done

doubt:
	MOVQ R9, AX
	SUBQ extents+48(FP), AX
	SHRQ $3, AX
	MOVQ s+40(FP), BX
	MOVQ doubts+88(FP), CX
	MOVL AX, scratch_doubts(BX)(CX*4)
	INCQ doubts+88(FP)
	JMP  taken
