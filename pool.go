package levee

import "database/sql"

// LimitPool makes db's connections, idle ones included, follow this process's permits, or
// MaxLoads if there is no FleetMaxLoads. A permit goes to another process only once its
// connection has been closed, so FleetMaxLoads bounds the connections of the whole fleet.
// It takes over SetMaxOpenConns and SetMaxIdleConns, and leaves the other settings alone.
//
// Each load must use one connection at a time, or it may wait for a second until it times
// out. Run other queries through [Origin.Do], or on another pool. Without a permit they
// compete with loads for connections, and open one beyond the budget while the process has none.
// The same goes for a filter's scan, whose permit in a fleet is not the process's: give it a
// pool of its own that keeps no idle connection.
//
// An Origin may limit several pools, such as a primary's and a replica's, and each may have
// a connection for every permit. A pool must not follow two Origins. A nil db is ignored.
//
// Calling stop is optional, as [Origin.Close] does the same. It closes the idle connections,
// puts back the former MaxOpenConns, and sets MaxIdleConns to the default of database/sql.
// A pool that was given twice is limited until both calls have been stopped.
func (o *Origin) LimitPool(db *sql.DB) (stop func()) { return o.pools.Add(db) }
