// Package inside gives levee's optional packages the parts of a Store, which its API does not show.
package inside

import (
	"github.com/levee/levee/internal/link"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// A Store is the parts of a levee.Store.
type Store struct {
	Pipe  *pipe.Pipe
	Link  *link.Link
	Names wire.Names
}

// Of takes a *levee.Store. Package levee sets it, as this package cannot import that one.
var Of func(store any) Store
