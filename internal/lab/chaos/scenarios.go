package chaos

type scenario struct {
	name string
	run  func(*rig)
}

var scenarios = []scenario{
	{"rolling-restart", rollingRestart},
	{"reload", reload},
	{"scale", scale},
	{"kill-stored", killWithStorage},
	{"kill", killWithoutStorage},
	{"nats-leader", killLeader},
	{"nats-empty", restartNATS},
	{"embedded-empty", restartEmbedded},
	{"partition", partition},
	{"credentials", credentials},
	{"backend-down", backendDown},
	{"overload", overload},
	{"skew", skew},
	{"all-errors", allErrors},
	{"recall", recallAfterKill},
	{"rules", ruleThroughFaults},
	{"clocks", clocks},
	{"steady", steady},
}
