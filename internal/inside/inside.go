// Package inside gives levee's optional packages what the API does not show. The packages that have those
// types set its variables, as it cannot import them.
package inside

import (
	"database/sql"

	"github.com/levee/levee/internal/link"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/status"
	"github.com/levee/levee/internal/wire"
)

// A Store is the parts of a levee.Store.
type Store struct {
	Pipe  *pipe.Pipe
	Link  *link.Link
	Roll  *status.Roll
	Names wire.Names
}

// A Cache is the parts of a levee.Cache.
type Cache struct {
	// Status runs the user's code, such as MarshalText. Counts does not.
	Status func() status.Cache
	Counts func() status.Counts
	// Origin is Config.Origin, which may be nil.
	Origin any
}

// An Origin is the parts of a levee.Origin.
type Origin struct {
	Status func() status.Origin
	// Limits reports whether the pool follows its permits.
	Limits func(*sql.DB) bool
}

// Each takes a pointer to the type that it is named after.
var (
	OfStore    func(any) Store
	OfCache    func(any) Cache
	OfOrigin   func(any) Origin
	OfFollower func(any) (status func() status.Follower)
)
