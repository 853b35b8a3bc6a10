package rows

// DeadLetterSequence returns the sequence in a dead letter's key. Within a partition, a later letter has a higher one.
func DeadLetterSequence(key string) uint64 {
	const start = 1 + deadLetterIDBytes - shortNumberBytes
	sequence, _ := cutNumber("\x00\x00" + key[min(start, len(key)):])
	return sequence
}
