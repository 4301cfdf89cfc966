package audit

import (
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
)

// CostsConfig sets up a CostCounter.
type CostsConfig struct {
	Policies *policy.Set
	// Wait is decision_wait, and Slack how much later than that a peer's word can come.
	Wait, Slack time.Duration
	// Alone says that this node has every span.
	Alone bool
	// MaxServices are told apart, and MaxBytes is for the traces that are watched for a second policy.
	MaxServices, MaxBytes int
}

// CostCounter counts what one node receives and keeps, by service and by policy. It is not safe for concurrent use.
type CostCounter struct {
	// Overlaps is for what peers tell, and are told.
	Overlaps *Overlaps

	costs    status.Costs
	most     int
	services map[string]int
	// contenders counts the spans of the services that have no row. headStarts has what each that has won one had by then.
	contenders, headStarts map[string]int64
	cohorts                cohorts
}

// NewCostCounter returns one with a row for each policy, and a last one for what none of them kept.
func NewCostCounter(c CostsConfig) *CostCounter {
	l := &CostCounter{most: c.MaxServices, services: map[string]int{}, contenders: map[string]int64{}, headStarts: map[string]int64{}, cohorts: cohorts{wait: c.Wait}}
	for _, d := range c.Policies.Describe() {
		l.costs.Policies = append(l.costs.Policies, status.PolicyCost{Name: d.Name})
	}
	l.costs.Policies = append(l.costs.Policies, status.PolicyCost{})
	l.Overlaps = newOverlaps(c, func(cause uint16, only status.Amount) { l.policy(cause).Only.Add(only) })
	return l
}

func (l *CostCounter) policy(cause uint16) *status.PolicyCost {
	return &l.costs.Policies[min(int(cause), len(l.costs.Policies)-1)]
}

func (l *CostCounter) service(name string) *status.ServiceCost {
	i, found := l.services[name]
	if !found && len(l.services) >= l.most {
		name = status.OtherServices
		i, found = l.services[name]
	}
	if !found {
		i, l.services[name] = len(l.services), len(l.services)
		l.costs.Services = append(l.costs.Services, status.ServiceCost{Name: name})
	}
	return &l.costs.Services[i]
}

// CountedAs is the name of a service's row.
func (l *CostCounter) CountedAs(service string) string { return l.service(service).Name }

// Received counts new spans.
func (l *CostCounter) Received(shares []otlp.Share) {
	for _, s := range shares {
		amount := status.Amount{Spans: s.Spans, Bytes: s.Bytes}
		l.costs.Received.Add(amount)
		if _, hasRow := l.services[s.Service]; !hasRow && l.most > 0 && len(l.services) > l.most {
			l.contend(s)
		}
		l.service(s.Service).Received.Add(amount)
	}
}

// contend gives a service the row of the lightest, once it has sent twice as much. That one's counts go to the other services.
func (l *CostCounter) contend(s otlp.Share) {
	const leastSpans = 100
	if len(l.contenders) > 16*l.most {
		clear(l.contenders)
	}
	l.contenders[s.Service] += s.Spans
	lightest, least := -1, l.contenders[s.Service]/2
	for i := 0; l.contenders[s.Service] >= leastSpans && i < len(l.costs.Services); i++ {
		row := &l.costs.Services[i]
		if weight := row.Received.Spans + l.headStarts[row.Name]; weight < least && row.Name != status.OtherServices {
			lightest, least = i, weight
		}
	}
	if lightest < 0 {
		return
	}
	old, others := l.costs.Services[lightest], l.service(status.OtherServices)
	others.Received.Add(old.Received)
	others.Kept.Add(old.Kept)
	l.costs.Services[lightest], l.services[s.Service], l.headStarts[s.Service] = status.ServiceCost{Name: s.Service}, lightest, l.contenders[s.Service]
	delete(l.services, old.Name)
	delete(l.headStarts, old.Name)
	delete(l.contenders, s.Service)
}

// Entered returns the group of spans that have just come into the window. Tell it what becomes of each.
func (l *CostCounter) Entered(now time.Duration, spans int) *SpanCohort {
	return l.cohorts.add(now, spans, len(l.costs.Policies))
}

// Kept counts spans by policy, as they get their verdict. known covers as much of their trace as is known, and amount may be zero.
func (l *CostCounter) Kept(key evidence.TraceKey, cause uint16, known *evidence.Summary, amount status.Amount) {
	l.costs.Kept.Add(amount)
	l.policy(cause).Kept.Add(amount)
	l.Overlaps.watch(key, cause, known, amount)
}

// Cut counts the same spans by service, as they are cut out for the exporter. Until then they are compressed.
func (l *CostCounter) Cut(shares []otlp.Share) {
	for _, s := range shares {
		l.service(s.Service).Kept.Add(status.Amount{Spans: s.Spans, Bytes: s.Bytes})
	}
}

// Tick counts what has had its window.
func (l *CostCounter) Tick(now time.Duration) {
	l.Overlaps.tick(now)
	for c := l.cohorts.take(now); c != nil; c = l.cohorts.take(now) {
		l.costs.Settled += c.spans
		for i, kept := range c.kept {
			l.costs.SettledKept += kept
			l.costs.Policies[i].SettledKept += kept
		}
	}
}

// Costs shares nothing with l. Its policies are in the order of the config.
func (l *CostCounter) Costs() status.Costs {
	c := l.costs
	c.Policies, c.Services, c.Estimated = slices.Clone(c.Policies), slices.Clone(c.Services), l.Overlaps.sampled
	for i := range c.Policies {
		p := &c.Policies[i]
		p.Only = status.Amount{Spans: min(p.Only.Spans, p.Kept.Spans), Bytes: min(p.Only.Bytes, p.Kept.Bytes)} // an estimate can be high
	}
	return c
}
