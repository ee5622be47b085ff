package remote

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/levee/levee/internal/clock"
)

// Contents are all that a record holds, whether or not a reader would use it.
type Contents struct {
	Versions []Version // in order of name
	Lease    *Holder
	LagEnd   clock.Instant // until when a replica may lack the last write
	Damage   []string      // to fields that belong to no version
}

// A Version is one version's part of a record. If it is damaged, only its Data is set.
type Version struct {
	Name string
	Value
	Tagging
	Damage string
}

// A Holder is the lease that a record names. It may have run out.
type Holder struct {
	Token      string
	Generation int64
	End        clock.Instant
	Waited     bool // someone has asked to hear of its end
}

// Inspect reads the fields of a record, as HGETALL gives them. It passes over those
// that it does not know, as readers do.
func Inspect(fields map[string]string, a clock.Anchor) (c Contents) {
	names := make(map[string]bool)
	for field := range fields {
		if kind, name, ok := strings.Cut(field, ":"); ok && (kind == "h" || kind == "v") {
			names[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		c.Versions = append(c.Versions, inspectVersion(name, fields, a))
	}
	if text, ok := fields["lease"]; ok {
		if c.Lease = inspectLease(text, a); c.Lease == nil {
			c.Damage = append(c.Damage, "the lease cannot be read")
		} else {
			_, c.Lease.Waited = fields["waited"]
		}
	}
	if text, ok := fields["lag"]; ok {
		if end, err := strconv.ParseUint(text, 10, 63); err != nil {
			c.Damage = append(c.Damage, "the end of the replica lag cannot be read")
		} else {
			c.LagEnd = a.Instant(clock.Stamp(end))
		}
	}
	return c
}

func inspectVersion(name string, fields map[string]string, a clock.Anchor) Version {
	head, hasHead := fields["h:"+name]
	data, hasData := fields["v:"+name]
	value, err := parse(head, data, a)
	if err == nil {
		if value, tagging, err := cutTags(value); err == nil {
			return Version{Name: name, Value: value, Tagging: tagging}
		}
	}
	v := Version{Name: name, Value: Value{Data: []byte(data)}}
	switch {
	case err == nil:
		v.Damage = "the tags cannot be read"
	case !hasHead:
		v.Damage = "the value has no header"
	case !strings.HasPrefix(head, formatVersion+" "):
		v.Damage = "the header is not in a known format"
	case !hasData:
		v.Damage = "the header has no value"
	default:
		v.Damage = "the header and the value do not match their checksum"
	}
	return v
}

func inspectLease(text string, a clock.Anchor) *Holder {
	f := strings.Fields(text)
	if len(f) != 3 {
		return nil
	}
	generation, badGeneration := strconv.ParseUint(f[1], 10, 63)
	end, badEnd := strconv.ParseUint(f[2], 10, 63)
	if badGeneration != nil || badEnd != nil {
		return nil
	}
	return &Holder{Token: f[0], Generation: int64(generation), End: a.Instant(clock.Stamp(end))}
}
