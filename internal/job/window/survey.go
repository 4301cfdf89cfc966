package window

import "github.com/tailbatch/tailbatch/internal/wire"

// With window::whole, each stream goes through a job twice. The first pass, the survey, holds no line and
// only yields evidence. The second waits for every stream's survey to end, so each batch leaves at once.

// maxUnheard bounds a node's findings that have not come back from the log, which no window holds back here.
const maxUnheard = 8 * wire.MaxRecords

// survey pools the findings of this node's streams, since no watermark moves before a stream's end.
type survey struct {
	unsent  []wire.Finding
	unheard int
}

// AdmitSurvey is Admit for Survey.
func (j *Window[P]) AdmitSurvey(id uint64) bool {
	if j.begun && j.survey.unheard < maxUnheard {
		return true
	}
	j.memory.stalled = append(j.memory.stalled, id)
	return false
}

// Survey takes lines of the first pass, once AdmitSurvey allows. It does not hold on to them.
func (j *Window[P]) Survey(lines *Lines[P]) {
	before := len(j.survey.unsent)
	j.survey.unsent = j.appendFindings(j.survey.unsent, batch[P]{Lines: lines})
	j.survey.unheard += len(j.survey.unsent) - before
}

// FinishSurvey ends a stream's first pass.
func (j *Window[P]) FinishSurvey(id uint64) { j.stream(id).surveyed = true }

func (j *Window[P]) surveyEvidence(s *stream[P], flush bool) []*wire.Evidence {
	watermark, findings := Beginning, j.survey.unsent
	if s.surveyed {
		watermark = End
	}
	if watermark == s.sent && (s.surveyed || len(findings) == 0 || !flush && len(findings) < wire.MaxRecords) {
		return nil
	}
	j.survey.unsent = nil
	return s.tell(findings, watermark)
}

func (j *Window[P]) hearSurvey(e *wire.Evidence) {
	wasFull := j.survey.unheard >= maxUnheard
	if j.local[e.Stream] != nil {
		j.survey.unheard -= len(e.Findings)
	}
	if wasFull && j.survey.unheard < maxUnheard || j.marks.Least() == End {
		j.memory.ease()
	}
}
