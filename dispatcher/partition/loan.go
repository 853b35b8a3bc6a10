package partition

// loan gives one client the first turn at an egress queue. It is kept only in memory.
type loan struct {
	borrower  string
	expiresAt int64
}
