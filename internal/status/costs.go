package status

import (
	"cmp"
	"slices"
)

// OtherServices stands for all those past max_services.
const OtherServices = "(other)"

// Amount is some spans. Bytes is their size in OTLP's protobuf, uncompressed, and without their resources and scopes.
type Amount struct {
	Spans int64 `json:"spans"`
	Bytes int64 `json:"bytes"`
}

// Add adds another.
func (a *Amount) Add(o Amount) { a.Spans, a.Bytes = a.Spans+o.Spans, a.Bytes+o.Bytes }

// Costs is what came in, and what goes on to the backend.
type Costs struct {
	Received Amount `json:"received"`
	Kept     Amount `json:"kept"`
	// Settled counts the received spans that have had their whole window, and SettledKept those of them that were kept.
	// Only these give a true keep rate, since a keep can come a window sooner than a drop.
	Settled     int64         `json:"settled_spans"`
	SettledKept int64         `json:"settled_kept_spans"`
	Policies    []PolicyCost  `json:"policies"`
	Services    []ServiceCost `json:"services"`
	// Estimated says that a sample of the traces stands for all in Only.
	Estimated bool `json:"only_is_estimated"`
}

// PolicyCost is the spans of the traces that a policy was the first to keep. With no name, it stands for all else that keeps.
type PolicyCost struct {
	Name string `json:"name"`
	Kept Amount `json:"kept"`
	// Only is those that no other policy is known to keep. It follows a window later.
	Only        Amount `json:"only"`
	SettledKept int64  `json:"settled_kept_spans"`
	// Verdicts counts the keeps, or for a drop the vetoes, that were written in its name.
	Verdicts int64 `json:"verdicts"`
}

// ServiceCost is the spans with one service.name.
type ServiceCost struct {
	Name     string `json:"name"`
	Received Amount `json:"received"`
	Kept     Amount `json:"kept"`
}

// Plus returns the sum, by name. It changes neither, and has the most costly service first.
func (c Costs) Plus(o Costs) Costs {
	c.Received.Add(o.Received)
	c.Kept.Add(o.Kept)
	c.Settled += o.Settled
	c.SettledKept += o.SettledKept
	c.Estimated = c.Estimated || o.Estimated
	c.Policies = sum(slices.Concat(c.Policies, o.Policies), func(p PolicyCost) string { return p.Name }, func(to *PolicyCost, p PolicyCost) {
		to.Kept.Add(p.Kept)
		to.Only.Add(p.Only)
		to.SettledKept += p.SettledKept
		to.Verdicts += p.Verdicts
	})
	c.Services = sumServices(slices.Concat(c.Services, o.Services))
	return c
}

// Policy returns the row with a name, or an empty one.
func (c Costs) Policy(name string) PolicyCost {
	if i := slices.IndexFunc(c.Policies, func(p PolicyCost) bool { return p.Name == name }); i >= 0 {
		return c.Policies[i]
	}
	return PolicyCost{Name: name}
}

// Within returns c with its first services, and the rest as OtherServices.
func (c Costs) Within(services int) Costs {
	c.Services = slices.Clone(c.Services)
	for i := range c.Services {
		if c.Services[i].Name == OtherServices {
			services++
		} else if i >= services {
			c.Services[i].Name = OtherServices
		}
	}
	c.Services = sumServices(c.Services)
	return c
}

func sumServices(all []ServiceCost) []ServiceCost {
	all = sum(all, func(s ServiceCost) string { return s.Name }, func(to *ServiceCost, s ServiceCost) {
		to.Received.Add(s.Received)
		to.Kept.Add(s.Kept)
	})
	slices.SortFunc(all, func(a, b ServiceCost) int {
		return cmp.Or(cmp.Compare(b.Kept.Bytes, a.Kept.Bytes), cmp.Compare(b.Received.Bytes, a.Received.Bytes), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// sum leaves one row for each name, where the first was.
func sum[Row any](rows []Row, name func(Row) string, add func(*Row, Row)) []Row {
	index, summed := map[string]int{}, []Row{}
	for _, row := range rows {
		if i, found := index[name(row)]; found {
			add(&summed[i], row)
		} else {
			index[name(row)] = len(summed)
			summed = append(summed, row)
		}
	}
	return summed
}
