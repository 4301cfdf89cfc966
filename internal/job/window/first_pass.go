package window

import "github.com/tailbatch/tailbatch/internal/wire"

// With window::whole, each stream is read twice. The first pass holds no line, and only yields evidence.
// The second waits for every stream's first pass to end, so each block leaves at once.

// maxUnheard bounds a node's findings that have not come back from the log, since no window holds them back.
const maxUnheard = 8 * wire.MaxRecords

// firstPass pools the findings of this node's streams, since no watermark moves before a stream's end.
type firstPass struct {
	unsent  []wire.Finding
	unheard int
}

// AdmitFirstPass is like Admission.Admit, for AddFirstPass.
func (w *Window[P]) AdmitFirstPass(id uint64) bool {
	if w.begun && w.firstPass.unheard < maxUnheard {
		return true
	}
	w.Admission.stall(id)
	return false
}

// AddFirstPass takes lines of the first pass, once AdmitFirstPass allows. It does not hold on to them.
func (w *Window[P]) AddFirstPass(lines *Lines[P]) {
	before := len(w.firstPass.unsent)
	w.firstPass.unsent = heldBlock[P]{Lines: lines}.appendFindings(w.firstPass.unsent)
	w.firstPass.unheard += len(w.firstPass.unsent) - before
}

// FinishFirstPass ends a stream's first pass.
func (w *Window[P]) FinishFirstPass(id uint64) { w.stream(id).firstPassWatermark = End }

func (w *Window[P]) firstPassEvidence(s *stream[P], flush bool) []*wire.Evidence {
	findings := w.firstPass.unsent
	if s.firstPassWatermark == s.sent && (s.sent == End || len(findings) == 0 || !flush && len(findings) < wire.MaxRecords) {
		return nil
	}
	w.firstPass.unsent = nil
	return s.messages(findings, s.firstPassWatermark)
}

func (w *Window[P]) hearFirstPass(e *wire.Evidence) {
	wasFull := w.firstPass.unheard >= maxUnheard
	if w.local[e.Stream] != nil {
		w.firstPass.unheard -= len(e.Findings)
	}
	if wasFull && w.firstPass.unheard < maxUnheard || w.marks.Least() == End {
		w.Admission.wakeStalled()
	}
}
