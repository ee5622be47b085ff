// Package checker tests levee's promises under random traffic and faults.
//
// It is all tests. A run records what a fleet did, on a real Redis or in virtual
// time, as a history; the rules then judge that history and nothing else, so each can
// also be shown a hand-made one. docs/checker.md says what they check and what they
// cannot.
package checker
