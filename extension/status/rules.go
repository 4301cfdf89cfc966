package status

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// A name is part of a URL, of log lines and of an attribute.
var ruleName = regexp.MustCompile(fmt.Sprintf(`^[A-Za-z0-9][A-Za-z0-9._-]{0,%d}$`, wire.MaxRuleName-1))

type ruleRequest struct {
	Name   string          `json:"name"`
	For    string          `json:"for"`
	Policy json.RawMessage `json:"policy"`
}

func (r ruleRequest) check() (length time.Duration, policy []byte, err error) {
	length, err = time.ParseDuration(r.For)
	var compact bytes.Buffer
	switch {
	case !ruleName.MatchString(r.Name):
		return 0, nil, fmt.Errorf("name: must be 1 to %d letters, digits, dots, dashes and underscores, and start with a letter or a digit", wire.MaxRuleName)
	case err != nil || length < time.Second || length > wire.MaxRuleLength:
		return 0, nil, errors.New(`for: must be 1s to 24h, with a unit, as in "1h" or "90m"`)
	case json.Compact(&compact, r.Policy) != nil:
		return 0, nil, errors.New("policy: must be set")
	case compact.Len() > wire.MaxPolicyBytes:
		return 0, nil, fmt.Errorf("policy: is over %d KiB", wire.MaxPolicyBytes>>10)
	}
	return length, compact.Bytes(), nil
}

type ruleList struct {
	Rules []listedRule `json:"rules"`
	// CannotTakePart is always an empty list.
	CannotTakePart [0]string `json:"cannot_take_part"`
	// NotReached get a change only once they, or this node, are back.
	NotReached []string `json:"not_reached"`
}

type listedRule struct {
	status.Rule
	Processor string          `json:"processor"`
	Policy    json.RawMessage `json:"policy"`
}

// RuleList lists one report's rules, for the templates.
func (r report) RuleList() ruleList { return listRules([]report{r}) }

func listRules(reports []report) ruleList {
	list := ruleList{Rules: []listedRule{}}
	for i, r := range reports {
		if r.Live == nil || i > 0 && reports[i-1].ID == r.ID {
			continue
		}
		for _, rule := range r.Live.Rules {
			listed := listedRule{Rule: rule, Processor: r.ID}
			if json.Valid(rule.Policy) {
				listed.Policy = rule.Policy
			}
			list.Rules = append(list.Rules, listed)
		}
		for _, m := range r.Live.Members {
			if !m.Self && !m.Left && (r.Health(m).Level == bad || r.cutOff()) {
				list.NotReached = append(list.NotReached, m.Node)
			}
		}
	}
	list.NotReached = nodeNames(list.NotReached)
	return list
}

func (h changeHandler) addRule(w http.ResponseWriter, r *http.Request) {
	request, err := readJSON[ruleRequest](w, r)
	length, policy, checkErr := request.check()
	fleets, noSampler := h.fleets()
	err = cmp.Or(err, checkErr, noSampler)
	id := newChangeID()
	for i := 0; i < len(fleets) && err == nil; i++ {
		err = fleets[i].source.AddRule(id, request.Name, length, policy)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	// The policy is not logged, since its values may be secrets.
	h.logger.Info("Added a rule", append(requester(r), zap.String("rule", request.Name), zap.Duration("for", length))...)
	h.listRules(w, r)
}

func (h changeHandler) endRule(w http.ResponseWriter, r *http.Request) {
	name, ended := r.PathValue("name"), false
	for _, fleet := range oneOfEachFleet(h.sources.reports()) {
		found, err := fleet.source.EndRule(name)
		ended = ended || found
		if err != nil {
			refuse(w, err)
			return
		}
	}
	if !ended {
		http.Error(w, "name: no rule with that name holds", http.StatusNotFound)
		return
	}
	h.logger.Info("Ended a rule", append(requester(r), zap.String("rule", name))...)
	h.listRules(w, r)
}

func (h changeHandler) listRules(w http.ResponseWriter, _ *http.Request) {
	serveJSON(w, listRules(h.sources.reports()))
}
