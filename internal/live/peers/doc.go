// Package peers is what a node knows of the rest of its fleet, other than verdicts:
//
//   - [Fleet] says which members are waited for, and how far each has got.
//   - [TraceOwners] adds up the durations and span counts of traces that lie on several nodes.
//   - [Rules] has the policies that operators add for a while.
//   - [Questions] and [Reports] have what one node asks of all the others.
//
// Nothing here has a socket or a clock. Every time is the node's own, and is passed in.
package peers
