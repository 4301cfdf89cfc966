package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// compileComposite gives each sub-policy a bucket for its share, and all of them one for the total.
//
// An always_sample with no percent gets its bucket from addComposites. It borrows only what is above a reserve of
// the earlier shares, so it fills the rate without crowding them out.
func (c *compiler) compileComposite(index uint16, cfg *CompositeConfig) ([]budgetedRule, error) {
	if cfg.MaxTotalSpansPerSecond <= 0 {
		return nil, errors.New("max_total_spans_per_second: must be more than 0")
	}
	if len(cfg.SubPolicies) == 0 {
		return nil, errors.New("composite_sub_policy: must list at least one policy")
	}
	order, err := cfg.order()
	if err != nil {
		return nil, err
	}
	percents, err := cfg.percents()
	if err != nil {
		return nil, err
	}
	total := min(cfg.MaxTotalSpansPerSecond, maxRate)
	totalBudget, err := c.addBucket(bucketSpec{total, total})
	if err != nil {
		return nil, fmt.Errorf("max_total_spans_per_second: %w", err)
	}

	var rules []budgetedRule
	var reserve int64
	for _, i := range order {
		sub := &cfg.SubPolicies[i]
		key := fmt.Sprintf("composite_sub_policy[%d]", i)
		c.shareNames[index] = append(c.shareNames[index], cmp.Or(sub.Name, key))
		b := budgetedRule{shares: []limit{{budget: totalBudget, cost: spanCount}}}
		if err := c.addLeg(&b.rule, sub, nesting{parent: "composite"}); err != nil {
			return nil, inSubPolicy(key, sub, err)
		}
		share := total / int64(len(order))
		if percent := percents[sub.Name]; percent > 0 {
			share = total * percent / 100
		} else if sub.Type == "always_sample" {
			b.shares[0].reserve = reserve
			c.budgets.buckets[totalBudget].capacity = total + reserve
			rules = append(rules, b)
			continue
		}
		budget, err := c.addBucket(bucketSpec{share, share})
		if err != nil {
			return nil, inSubPolicy(key, sub, err)
		}
		b.shares = append(b.shares, limit{budget: budget, cost: spanCount})
		reserve = min(reserve+share, total)
		rules = append(rules, b)
	}
	return rules, nil
}

func (c *CompositeConfig) indexOf(name string) int {
	return slices.IndexFunc(c.SubPolicies, func(sub Config) bool { return sub.Name == name })
}

// order returns the indexes of the sub-policies: those in policy_order, then the rest as written.
func (c *CompositeConfig) order() ([]int, error) {
	var order []int
	for _, name := range c.PolicyOrder {
		i := c.indexOf(name)
		if i < 0 {
			return nil, fmt.Errorf("policy_order: no sub-policy is named %q", name)
		}
		if !slices.Contains(order, i) {
			order = append(order, i)
		}
	}
	for i := range c.SubPolicies {
		if !slices.Contains(order, i) {
			order = append(order, i)
		}
	}
	return order, nil
}

func (c *CompositeConfig) percents() (map[string]int64, error) {
	percents := make(map[string]int64, len(c.RateAllocation))
	for i, a := range c.RateAllocation {
		switch {
		case a.Policy == "" || c.indexOf(a.Policy) < 0:
			return nil, fmt.Errorf("rate_allocation[%d]::policy: no sub-policy is named %q", i, a.Policy)
		case a.Percent < 0 || a.Percent > 100:
			return nil, fmt.Errorf("rate_allocation[%d]::percent: %d is not between 0 and 100", i, a.Percent)
		}
		percents[a.Policy] = a.Percent
	}
	return percents, nil
}
