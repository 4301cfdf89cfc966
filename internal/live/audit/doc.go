// Package audit writes down for people what a node has done: what became of each trace, what each
// policy and service costs, and what has gone wrong lately. Nothing here changes a verdict.
package audit
