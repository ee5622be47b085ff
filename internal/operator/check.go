package operator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/levee/levee/internal/needs"
	"github.com/levee/levee/internal/secreturl"
)

// Check tries all that levee needs of the target's Redis, and prints what it finds. It
// returns an error if there is a problem; a warning is none.
func Check(ctx context.Context, t Target, w io.Writer) error {
	if strings.ContainsAny(t.Prefix, "{}") {
		return errors.New("the prefix has a brace, which would decide the Cluster slot of every key")
	}
	client, err := t.connect()
	if err != nil {
		return err
	}
	defer client.Close()

	// The check's own waits end with Patience, which is long for a person who has interrupted it.
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	report, err := needs.Check(ctx, client, t.Prefix, t.Patience)
	if err != nil {
		return err
	}
	scheme, _, _ := strings.Cut(strings.ToLower(t.URL), "://")
	text := checkText(report, strings.HasSuffix(scheme, "+sentinel"))
	if _, err := io.WriteString(w, secreturl.Hide(text, t.URL, t.Prefix)); err != nil {
		return err
	}
	if n := len(report.Problems); n > 0 {
		return fmt.Errorf("the check found %d %s", n, either(n == 1, "problem", "problems"))
	}
	return nil
}

func checkText(r *needs.Report, sentinel bool) string {
	var b strings.Builder
	line := func(label, text string) { fmt.Fprintf(&b, "%-11s %s\n", label, text) }
	answered := slices.DeleteFunc(slices.Clone(r.Masters), func(m needs.Master) bool { return m.RoundTrip == 0 })
	if len(answered) > 0 {
		line("topology", topology(r, sentinel))
	}
	for _, m := range answered {
		if r.Cluster {
			b.WriteByte('\n')
			line("master", safe(m.Addr))
		}
		line("server", either(m.Version != "", safe(m.Version), "unknown"))
		line("round trip", m.RoundTrip.Round(time.Microsecond).String())
		line("eviction", eviction(m))
	}

	list := func(label string, findings []needs.Finding) {
		for _, f := range findings {
			b.WriteByte('\n')
			line(label, f.Cause)
			if len(f.Addrs) > 0 {
				line("  on", safe(strings.Join(f.Addrs, ", ")))
			}
			if f.Reply != "" {
				line("  error", safe(f.Reply))
			}
			line("  remedy", f.Remedy)
		}
	}
	list("warning", r.Warnings)
	list("problem", r.Problems)
	if len(r.Problems) == 0 {
		b.WriteString("\nlevee can use this Redis.\n")
	}
	return strings.TrimPrefix(b.String(), "\n")
}

func topology(r *needs.Report, sentinel bool) string {
	switch n := len(r.Masters); {
	case r.Cluster:
		return fmt.Sprintf("a Cluster of %d %s", n, either(n == 1, "master", "masters"))
	case sentinel:
		return "one master, found through Sentinel"
	case r.HiddenShards == needs.SomeShards:
		return "several shards behind one address"
	case r.HiddenShards > 1:
		return fmt.Sprintf("%d shards behind one address", r.HiddenShards)
	case r.HiddenShards == 1:
		return "one server"
	}
	return "one address"
}

func eviction(m needs.Master) string {
	const mib = 1 << 20
	switch used := float64(m.UsedMemory) / mib; {
	case m.Policy == "":
		return "unknown"
	case m.MaxMemory == 0:
		return fmt.Sprintf("%s, %.1f MiB used, no limit", safe(m.Policy), used)
	default:
		return fmt.Sprintf("%s, %.1f of %.1f MiB used", safe(m.Policy), used, float64(m.MaxMemory)/mib)
	}
}
