// Package checker tests levee's promises under random traffic and faults.
//
// It is all tests. A run records what a fleet did, on a real Redis or in virtual
// time, as a history; the rules then judge that history and nothing else, so each can
// also be shown a hand-made one. verdict_test.go lists the rules, and docs/checker.md
// says how to run them and what they leave out.
//
// The caches are in setups_test.go, the fleets in shape_test.go, and the workers' calls in
// traffic_test.go. The kinds of fault are in faults_test.go, latency_test.go and eviction_test.go.
package checker
