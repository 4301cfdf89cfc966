package coordinator

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"

	"github.com/tailbatch/tailbatch/internal/host"
)

// layout is the part of a collector's config that a job depends on.
type layout struct {
	Receivers map[component.ID]struct {
		Emit string `mapstructure:"emit"`
	} `mapstructure:"receivers"`
	Service struct {
		Pipelines map[string]host.Pipeline `mapstructure:"pipelines"`
	} `mapstructure:"service"`
}

func ofType(name string) func(component.ID) bool {
	return func(id component.ID) bool { return id.Type().String() == name }
}

func layoutOf(conf *confmap.Conf) (*layout, error) {
	l := new(layout)
	return l, conf.Unmarshal(l, confmap.WithIgnoreUnused())
}

// checksumOnly lists the processors that feed a checksum exporter alone.
func (l *layout) checksumOnly() (processors []string) {
	for _, p := range l.Service.Pipelines {
		if len(p.Processors) == 1 && len(p.Exporters) == 1 && ofType("checksum")(p.Exporters[0]) {
			processors = append(processors, p.Processors[0].String())
		}
	}
	return processors
}

// check refuses the layouts in which a job would hang or lose lines.
// Blocks travel in the call's context, which only a first processor is sure to get.
func (l *layout) check(networked bool) error {
	isReader, isSampler := ofType("tracefile"), ofType("tailbatch")
	readers := map[component.ID]bool{}
	samplers := map[component.ID]bool{}
	for _, name := range slices.Sorted(maps.Keys(l.Service.Pipelines)) {
		p := l.Service.Pipelines[name]
		first := slices.IndexFunc(p.Processors, isSampler)
		for _, id := range p.Receivers {
			switch {
			case !isReader(id) && first >= 0:
				return fmt.Errorf("pipeline %s: in a job, %s takes spans from a tracefile receiver only, not from %s", name, p.Processors[first], id)
			case !isReader(id):
				continue
			case first < 0 && l.Receivers[id].Emit == "blocks":
				return fmt.Errorf("pipeline %s: %s has emit: blocks, so a tailbatch processor must come first", name, id)
			}
			readers[id] = true
		}
		if first < 0 {
			continue
		}
		id := p.Processors[first]
		switch {
		case first > 0 || slices.ContainsFunc(p.Processors[1:], isSampler):
			return fmt.Errorf("pipeline %s: in a job, tailbatch must be the first processor, and come once", name)
		case samplers[id]:
			return fmt.Errorf("pipeline %s: in a job, %s can be in only one pipeline; give this one another name", name, id)
		}
		samplers[id] = true
	}
	switch {
	case len(readers) > 1:
		return errors.New("in a job, a collector has one tracefile receiver; list all its sources there")
	case len(readers) == 0 && !networked:
		return errors.New("this job has no tracefile receiver, and no server or urls for other members to join through")
	}
	return nil
}
