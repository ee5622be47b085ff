package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func taggedWith(tags ...string) config {
	return config{Tags: func(string, string, bool) []string { return tags }}
}

// leaveTagged leaves a record of the key "k", and no process that would repair anything.
func leaveTagged(t *testing.T, at Target, tags ...string) {
	c, stop := member(t, at, taggedWith(tags...))
	must(t, c.Set(t.Context(), "k", "stored"))
	stop()
}

func TestInspectJudgesTagsAsAReaderDoes(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, ctx := server.Client(), t.Context()
	invalidate := func(maxTags int, tags ...string) func(Target) error {
		return func(at Target) error {
			store, err := levee.OpenStore(at.URL, levee.StoreConfig{Prefix: at.Prefix, Timeout: at.Patience, MaxTags: maxTags})
			if err != nil {
				return err
			}
			defer store.Close()
			return store.InvalidateTags(ctx, tags...)
		}
	}
	for name, c := range map[string]struct {
		change        func(Target) error
		state, reason string
		marked        []string
	}{
		"other tag": {invalidate(0, "c"), "fresh", "", nil},
		"one tag":   {invalidate(0, "b"), "outdated", `the tag "b" was`, []string{"b"}},
		"two tags":  {invalidate(0, "a", "b"), "outdated", `"a" and 1 more`, []string{"a", "b"}},
		"floor":     {invalidate(1, "c", "d"), "outdated", "MaxTags", nil},
		"floor too": {invalidate(1, "c", "b"), "outdated", `the tag "b" was`, []string{"b"}},
		"lost log":  {func(at Target) error { return admin.Del(ctx, at.names().TagLog()).Err() }, "outdated", "missing or damaged", nil},
		"no floor":  {func(at Target) error { return admin.ZRem(ctx, at.names().TagLog(), "floor").Err() }, "outdated", "missing or damaged", nil},
		"no set":    {func(at Target) error { return admin.Set(ctx, at.names().TagLog(), "x", 0).Err() }, "outdated", "missing or damaged", nil},
		"raised": {func(at Target) error {
			return admin.Set(ctx, at.names().Tags().Generation(), "1 8000000000000000 1", 0).Err()
		}, "outdated", "earlier generation", nil},
		"lost generation": {func(at Target) error {
			return admin.Del(ctx, at.names().Tags().Generation()).Err()
		}, "unknown", "generation of the tags is missing", nil},
	} {
		t.Run(name, func(t *testing.T) {
			at := target(server.URL())
			at.Prefix = name
			must(t, invalidate(0, "a")(at)) // this one comes before the load, and must not count
			leaveTagged(t, at, "a", "b")
			must(t, c.change(at))

			r := inspect(t, at, "k")
			text, _ := printed(t, r)
			var marked []string
			for _, tag := range r.Versions[0].Tags {
				if tag.Invalidated {
					marked = append(marked, tag.Name)
				}
			}
			if r.Versions[0].State != c.state || !strings.Contains(text, c.reason) || !slices.Equal(marked, c.marked) ||
				strings.Count(text, "(invalidated)") != len(marked) {
				t.Error(text)
			}
			reader, _ := member(t, at, taggedWith("a", "b"))
			if got, err := reader.Get(ctx, "k"); err != nil || (got == "stored") != (c.state == "fresh") {
				t.Errorf("it is %s, and a reader gets %q, %v", c.state, got, err)
			}
		})
	}
}

func TestInspectOnlyReadsTagsAndPrintsThemSafely(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	at, admin, ctx := target(server.URL()), server.Client(), t.Context()
	names := []string{"a\x1b[2J\n\u202e", "b\xff\x9b", "c (invalidated)"}
	leaveTagged(t, at, names...)
	must(t, InvalidateTags(ctx, at, names[:1]))
	must(t, admin.Do(ctx, "acl", "setuser", "reader", "on", ">hunter2", "~shop:*", "+get", "+hgetall", "+time").Err())
	at.URL = "redis://reader:hunter2@" + server.Addr()

	if v := inspect(t, at, "k").Versions[0]; v.State != "unknown" || !strings.Contains(v.TagsReason, "NOPERM") || len(v.Tags) != 3 {
		t.Errorf("without a right to the log: %s, %+v", v.State, v.tagging)
	}

	must(t, admin.Do(ctx, "acl", "setuser", "reader", "+zmscore", "+zrange").Err())
	must(t, admin.ConfigResetStat(ctx).Err())
	text, asJSON := printed(t, inspect(t, at, "k"))
	if stats := admin.Info(ctx, "commandstats").Val(); len(regexp.MustCompile(`cmdstat_(zmscore|zrange):calls=1,`).FindAllString(stats, -1)) != 2 {
		t.Error(stats)
	}
	if strings.ContainsFunc(text+asJSON, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
		t.Errorf("%q\n%q", text, asJSON)
	}
	var back struct {
		Versions []struct{ Tags []tag }
	}
	must(t, json.Unmarshal([]byte(asJSON), &back))
	for i, name := range names {
		got := back.Versions[0].Tags[i]
		if got.Name != name && string(got.Binary) != name || got.Invalidated != (i == 0) || !strings.Contains(text, strconv.Quote(name)) {
			t.Errorf("%q came back as %+v in\n%s", name, got, text)
		}
	}
}

func TestInvalidateTagsReachesEveryCacheAndNoOtherEntry(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	at, ctx := target(documentedUser(t, "redis://", server)), t.Context()
	var database atomic.Int64
	cfg := config{
		LocalTTL: time.Hour,
		Tags:     func(key, _ string, _ bool) []string { return []string{key} },
		Load:     func(context.Context, string) (string, error) { return fmt.Sprint(database.Load()), nil },
	}
	var caches []*levee.Cache[string, string]
	for _, at.Cache = range []string{"one", "two"} {
		c, _ := member(t, at, cfg)
		must(t, c.Set(ctx, "a,b", "0"))
		must(t, c.Set(ctx, "a", "0"))
		caches = append(caches, c)
	}
	database.Store(1)
	must(t, InvalidateTags(ctx, at, []string{"a,b"}))
	for _, c := range caches {
		eventually(t, "the tag is heard", func() bool { got, _ := c.Get(ctx, "a,b"); return got == "1" })
		if got, _ := c.Get(ctx, "a"); got != "0" {
			t.Error("an entry without the tag was loaded again")
		}
	}
	if v := inspect(t, at, "a").Versions[0]; v.State != "fresh" || v.TagsState != "current" {
		t.Errorf("%s, %+v", v.State, v.tagging)
	}
}

func TestInvalidateTagsKeepsALogThatIsLongerThanTheDefault(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	at, admin, ctx := target(server.URL()), server.Client(), t.Context()
	leaveTagged(t, at, "a")
	const held = 100_001
	log := at.names().TagLog()
	floor, others := admin.ZScore(ctx, log, "floor").Val(), make([]redis.Z, held)
	for i := range others {
		others[i] = redis.Z{Score: floor + 1, Member: fmt.Sprintf("g%015x", i)}
	}
	must(t, admin.ZAdd(ctx, log, others...).Err())
	must(t, InvalidateTags(ctx, at, []string{"b"}))
	if n, state := admin.ZCard(ctx, log).Val(), inspect(t, at, "k").Versions[0].State; n != held+2 || state != "fresh" {
		t.Errorf("the log has %d members, and a value of another tag is %s", n, state)
	}
}

func TestInvalidateTagsWritesNothingThatItRefuses(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	at, admin, ctx := target(server.URL()), server.Client(), t.Context()
	fails(t, InvalidateTags(ctx, at, []string{"a"}), "no cache is known")
	must(t, admin.Set(ctx, at.names().Tags().Generation(), "1 1 0", 0).Err())
	fails(t, InvalidateTags(ctx, at, []string{"a"}), "no cache is known")
	must(t, admin.Set(ctx, at.names().Generation(), "1 1 0", 0).Err())
	fails(t, InvalidateTags(ctx, at, []string{"a", ""}), "a tag is empty")
	fails(t, InvalidateTags(ctx, at, []string{"a", strings.Repeat("x", 257)}), "257 bytes")
	if n := admin.DBSize(ctx).Val(); n != 2 {
		t.Errorf("%d keys were written", n-2)
	}
}

func TestInvalidateTagsNeedsTheLogButNoScanWhereTagsAreInUse(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, ctx := server.Client(), t.Context()
	at := target(documentedUser(t, "redis://", server))
	must(t, admin.Do(ctx, "acl", "setuser", "levee", "-scan").Err())
	fails(t, InvalidateTags(ctx, at, []string{"a"}), "add +scan")
	leaveTagged(t, at, "a")
	must(t, InvalidateTags(ctx, at, []string{"a"}))

	must(t, admin.Do(ctx, "acl", "setuser", "levee", "-zadd").Err())
	at.Patience = time.Second
	fails(t, InvalidateTags(ctx, at, []string{"a", "b"}), "2 of 2 invalidations were not confirmed")
}
