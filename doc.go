// Package levee is a read-through cache, a local tier over Redis, that keeps the
// database behind it within a load budget whatever happens to the cache.
//
// A [Cache] holds one kind of value and knows how to load it. A [Store] is one
// Redis deployment, and an [Origin] is one database with its budget; the caches
// of a process share both. Every read takes the same way, and stops at the first
// step that can answer it:
//
//	local tier → key rule → filter → flight → Redis → queue → lease → permit → loader → fenced fill
//
// After a write to the database commits, call [Cache.Invalidate].
//
// In every config a zero field means the default, and [Off] switches a setting off.
// All methods are safe for concurrent use.
package levee
