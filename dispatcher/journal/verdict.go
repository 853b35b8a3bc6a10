package journal

import (
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// Verdict is why a call failed, and what follows for its message.
type Verdict struct {
	Reason string
	// Terminal gives the message up at once. Excused does not count towards the endpoint's maxAttempts, because
	// only the function can make up for a step that may have taken effect.
	Terminal, Excused bool
}

// JudgeReply takes a reply that has a failure. Unless its replay differed, it clears the journal's mark of a difference.
func JudgeReply(reply *call.Reply, j *rows.Journal) Verdict {
	s := reply.Suspension
	differs := s != nil && s.Divergence != ""
	if Forget(j); j != nil && !differs {
		j.DiffersAt = 0
	}
	return Verdict{Reason: reply.Failure.GetMessage(), Terminal: reply.Failure.GetTerminal(), Excused: differs || s != nil && s.UnderWay() != 0}
}

// JudgeNoReply takes a call that brought no reply, or was not even made. One that was made counts as an attempt at
// the step under way, so that the step's own limits cover timeouts too.
func JudgeNoReply(reason string, j *rows.Journal, made bool) Verdict {
	underWay := j.GetUnderWay() != 0
	if Forget(j); made && underWay {
		// Even after a difference, since a rollback may have let the step run.
		j.LostAttempts, j.DiffersAt = j.GetLostAttempts()+1, 0
	}
	return Verdict{Reason: reason, Excused: underWay || j.GetDiffersAt() != 0}
}

// Forget makes the next request carry the whole journal, which may be nil.
func Forget(j *rows.Journal) {
	if j != nil {
		j.Resume, j.ResumeUntil = nil, 0
	}
}
