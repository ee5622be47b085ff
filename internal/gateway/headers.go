package gateway

// This file reads what a request's headers ask of a read.

import (
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/levee/levee"
)

// A reading is how one request reads a cache.
type reading struct {
	ctx context.Context // with the caller
	levee.Reader[string, value]
}

func (c *cache) readingFor(r *http.Request) (reading, error) {
	options, err := readOptions(r.Header["Cache-Control"])
	if err != nil {
		return reading{}, err
	}
	ctx, err := callerContext(r)
	return reading{ctx, c.With(options)}, err
}

// readOptions follows RFC 9111, which has directives that it does not know ignored.
func readOptions(cacheControl []string) (o levee.ReadOptions, _ error) {
	staleAccepted := false
	for _, line := range cacheControl {
		for directive := range strings.SplitSeq(line, ",") {
			name, argument, hasArgument := strings.Cut(strings.TrimSpace(directive), "=")
			seconds, err := strconv.ParseFloat(strings.Trim(argument, `"`), 64) // some clients send 0.5, or -1 for 0
			isNumber := err == nil && !math.IsNaN(seconds)
			switch strings.ToLower(name) {
			case "no-cache":
				// Redis has every write, so it can validate a value. Some HTTP clients send this
				// with each request, and it must not take them all to the database.
				o.SkipLocal, o.NoStale = true, true
			case "must-revalidate":
				o.NoStale = true
			case "only-if-cached":
				o.NoLoad = true
			case "max-age":
				if !isNumber {
					return o, errors.New("max-age in Cache-Control takes a number of seconds, as in max-age=5")
				}
				o.MaxAge = max(time.Duration(max(min(seconds, math.MaxInt32), 0)*float64(time.Second)), time.Nanosecond) // zero would be no limit
			case "max-stale":
				if hasArgument && !isNumber {
					return o, errors.New("max-stale in Cache-Control takes a number of seconds, or nothing")
				}
				staleAccepted = !hasArgument || seconds > 0
				o.NoStale = o.NoStale || !staleAccepted
			}
		}
	}
	o.NoStale = o.NoStale || o.MaxAge > 0 && !staleAccepted
	return o, nil
}

var priorities = map[string]levee.Priority{"": levee.Normal, "batch": levee.Batch, "normal": levee.Normal, "critical": levee.Critical}

// maxTenant bounds what a waiting load holds on to.
const maxTenant = 256

func callerContext(r *http.Request) (context.Context, error) {
	name, tenant := firstOf(r.Header["Levee-Priority"]), firstOf(r.Header["Levee-Tenant"])
	if name == "" && tenant == "" {
		return r.Context(), nil
	}
	priority, known := priorities[strings.ToLower(name)]
	switch {
	case !known:
		return nil, errors.New("the header Levee-Priority must be batch, normal or critical")
	case len(tenant) > maxTenant:
		return nil, errors.New("the header Levee-Tenant may have " + strconv.Itoa(maxTenant) + " bytes")
	}
	return levee.WithCaller(r.Context(), levee.Caller{Priority: priority, Tenant: tenant}), nil
}

// firstOf is Header.Get without the cost of making a name canonical.
func firstOf(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
