package remote

import (
	_ "embed" // for the scripts

	"github.com/levee/levee/internal/pipe"
)

var (
	//go:embed common.lua
	commonLua string
	//go:embed create.lua
	createLua string
	//go:embed lease.lua
	leaseLua string
	//go:embed renew.lua
	renewLua string
	//go:embed fill.lua
	fillLua string
	//go:embed release.lua
	releaseLua string
	//go:embed write.lua
	writeLua string
	//go:embed slide.lua
	slideLua string

	// EmptyLua has the function emptyRecord, which takes [Remains.Arguments].
	//
	//go:embed empty.lua
	EmptyLua string

	createScript  = pipe.NewScript(commonLua + createLua)
	leaseScript   = pipe.NewScript(commonLua + leaseLua)
	renewScript   = pipe.NewScript(commonLua + renewLua)
	fillScript    = pipe.NewScript(commonLua + fillLua)
	releaseScript = pipe.NewScript(commonLua + releaseLua)
	writeScript   = pipe.NewScript(commonLua + EmptyLua + writeLua).Batched()
	slideScript   = pipe.NewScript(commonLua + slideLua)
)
