package status

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func keptBy(service string, bytes int64) ServiceCost {
	return ServiceCost{Name: service, Kept: Amount{Spans: 1, Bytes: bytes}}
}

func TestCostsAddUpByNameAndFoldTheCheapestServices(t *testing.T) {
	a := Costs{Settled: 1, Policies: []PolicyCost{{Name: "errors", Verdicts: 2}}, Services: []ServiceCost{keptBy("cart", 10), keptBy("shop", 5)}}
	b := Costs{Settled: 2, Estimated: true, Policies: []PolicyCost{{Name: "errors", Verdicts: 3}}, Services: []ServiceCost{keptBy("shop", 20), keptBy("mail", 1)}}
	sum := a.Plus(b)
	shop := ServiceCost{Name: "shop", Kept: Amount{Spans: 2, Bytes: 25}}
	assert.Equal(t, Costs{
		Settled: 3, Estimated: true, Policies: []PolicyCost{{Name: "errors", Verdicts: 5}}, Services: []ServiceCost{shop, keptBy("cart", 10), keptBy("mail", 1)},
	}, sum)
	assert.Equal(t, keptBy("shop", 5), a.Services[1], "an operand has changed")
	assert.Equal(t, []ServiceCost{shop, {Name: OtherServices, Kept: Amount{Spans: 2, Bytes: 11}}}, sum.Within(1).Services)
}
