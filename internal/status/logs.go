package status

// Logs counts the log records that have come to a sampler. Bytes are about their size in OTLP, uncompressed.
type Logs struct {
	Received      int64 `json:"received"`
	Refused       int64 `json:"refused"`
	Kept          int64 `json:"kept"`
	Dropped       int64 `json:"dropped"`
	Recalled      int64 `json:"recalled"`
	Lost          int64 `json:"lost"`
	ReceivedBytes int64 `json:"received_bytes"`
	KeptBytes     int64 `json:"kept_bytes"`
	// SavedBytes are those that were dropped, and not recalled.
	SavedBytes int64 `json:"saved_bytes"`
}

// Plus returns the sum.
func (l Logs) Plus(o Logs) Logs {
	return Logs{
		l.Received + o.Received, l.Refused + o.Refused, l.Kept + o.Kept, l.Dropped + o.Dropped, l.Recalled + o.Recalled, l.Lost + o.Lost,
		l.ReceivedBytes + o.ReceivedBytes, l.KeptBytes + o.KeptBytes, l.SavedBytes + o.SavedBytes,
	}
}
