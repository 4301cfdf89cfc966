package wire

import "encoding/json"

// leastListed is the shortest stream or channel that a writer puts in a claim.
const leastListed = len(`{"id":0,"name":""}`)

// readNotice reports whether text is sound. It counts a claim's lists first, since "{}," would decode to a hundred times its size.
func readNotice(text []byte, n *Notice) bool {
	var counted struct {
		Claim struct {
			Streams  elementCount `json:"streams"`
			Channels elementCount `json:"channels"`
		} `json:"claim"`
	}
	if json.Unmarshal(text, &counted) != nil || int(counted.Claim.Streams+counted.Claim.Channels) > len(text)/leastListed {
		return false
	}
	return json.Unmarshal(text, n) == nil
}

// elementCount adds up the lengths of JSON arrays of objects, and keeps none of them.
type elementCount int

func (c *elementCount) UnmarshalJSON(text []byte) error {
	var elements []struct{}
	err := json.Unmarshal(text, &elements)
	*c += elementCount(len(elements))
	return err
}
