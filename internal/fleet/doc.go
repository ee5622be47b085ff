// Package fleet divides one origin's permits between processes, through a ledger in Redis.
//
// Each member has a seat and a grant. The seat is what it may run without Redis: an even
// share of whole permits, or in a fleet larger than its budget a part of one, used in shifts.
// The grant is what it may run now, and follows its demand. A grant beyond the seat is a
// loan out of idle members' seats, which runs out by itself unless it is renewed.
//
// The protocol is two state machines that do no I/O and are told the time: the ledger,
// which is the script in ledger/, and each member's account, in account.go. member.go
// connects an account to a queue, a clock and Redis.
package fleet
