package levee_test

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

// These samples are what each format version stores and sends; see docs/formats.md.
// Every release must pass with them as they are: add samples, and change none.

const sampleGeneration = "1798233152268578"

func withSamples(t *testing.T, commands ...[]any) *testserver.RedisServer {
	r := testserver.Redis(t)
	for _, command := range append(commands, []any{"set", "levee:generation:c", "1 " + sampleGeneration + " 0"}) {
		must(t, r.Client().Do(bg, command...).Err())
	}
	return r
}

func matches(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile("^" + pattern + "$").MatchString(text) {
		t.Fatalf("%q does not match %q", text, pattern)
	}
}

func TestVersion1RecordsAndHotKeys(t *testing.T) {
	r := withSamples(t,
		[]any{"hset", "levee:record:c:kept", "v:v7", "a value",
			"h:v7", "1 1798233152268578 9000000000000000 9000000000000000 1798233152276390 9000000000000000 0 227318311"},
		[]any{"hset", "levee:record:c:absent", "v:v7", "",
			"h:v7", "1 1798233152268578 9000000000000000 9000000000000000 1798233152279225 9000000000000000 1 2812930860"},
		[]any{"hset", "levee:record:c:leased", "lease", "ZF6W23R6D4K3NUHW3 1798233152268578 8000000000000000"},
		[]any{"lpush", "levee:hot:c", "1\n0.408 absent\n1.2e+03 kept"},
	)
	d := fullDatabase()
	c := instance(t, r.URL(), d, func(c *config) { c.TTL, c.NotFoundTTL, c.Version = levee.Forever, levee.Forever, "v7" })
	must(t, c.WarmHot(bg))
	equal(t, "source", reads(t, c, "kept", "a value").Source, levee.FromLocal)
	lacks(t, c, "absent")
	waiting := start(bg, c, "leased")
	eventually(t, "it has signed up", func() bool { return r.Client().HExists(bg, recordKey("leased"), "waited").Val() })
	equal(t, "loads", d.callCount(), 0)

	must(t, r.Client().Del(bg, recordKey("leased")).Err())
	gets(t, waiting, "of leased")
	settled(t, c)
	matches(t, r.Client().HGet(bg, recordKey("leased"), "h:v7").Val(), "1 "+sampleGeneration+`( 9000000000000000){2} \d{16} 9000000000000000 0 \d+`)
}

func TestVersion1KeyTextAndMessages(t *testing.T) {
	type key struct {
		Tenant string
		ID     int
		Addr   netip.Addr
	}
	r := withSamples(t)
	loads := 0
	c := synced(t, open(t, levee.Config[key, int]{Name: "a b:c", TTL: time.Hour, Store: newStore(t, r.URL(), patient),
		Load: func(context.Context, key) (int, error) { loads++; return loads, nil }}))
	k, text := key{`x:\`, -7, netip.IPv6Loopback()}, `x\:\\:-7:\:\:1`
	comesTo := func(want int) {
		eventually(t, fmt.Sprint("it reads as ", want), func() bool { n, _ := c.Get(bg, k); return n == want })
	}
	comesTo(1)
	equal(t, "records deleted", r.Client().Del(bg, "levee:record:a+b%3Ac:"+text).Val(), 1)
	for i, message := range []string{"1 w XBOHV6LDAS62PTXO a+b%3Ac " + text, "1 g XBOHV6LDAS62PTXO a+b%3Ac 8000000000000000"} {
		must(t, r.Client().Publish(bg, "levee:events:0", message).Err())
		comesTo(2 + i)
	}

	events := r.Client().Subscribe(bg, "levee:events:0")
	defer events.Close()
	_, err := events.Receive(bg)
	must(t, err)
	must(t, c.Invalidate(bg, k))
	for {
		m, err := events.ReceiveMessage(within(t, 30*time.Second))
		if must(t, err); strings.HasPrefix(m.Payload, "1 w ") {
			matches(t, m.Payload, `1 w \w+ a\+b%3Ac `+regexp.QuoteMeta(text))
			return
		}
	}
}

func TestVersion1Filter(t *testing.T) {
	r := withSamples(t)
	server := r.Client().InfoMap(bg, "server").Item("Server", "run_id")
	registration := "1 ZF6W23R6D4K3NUHW3 " + sampleGeneration + " 1798233152382120 " + server
	stored := func(bits ...int) string {
		data := append(fmt.Appendf(nil, "%-160s", registration+" 1024 4 1798233152382715"), make([]byte, 128)...)
		for _, bit := range bits {
			data[160+bit/8] |= 0x80 >> (bit % 8)
		}
		return string(data)
	}
	kept, other := []int{193, 703, 195, 723}, []int{907, 270, 663, 44}
	must(t, r.Client().Set(bg, filterKey, stored(kept...), time.Hour).Err())
	must(t, r.Client().Set(bg, filterKey+":scan", fmt.Sprintf("%-160s", registration), time.Hour).Err())

	d := fullDatabase()
	c := instance(t, r.URL(), d, filtered(d), func(c *config) { c.Filter.RebuildEvery = levee.Off })
	reads(t, c, "kept", "of kept")
	lacks(t, c, "absent")
	must(t, c.Invalidate(bg, "other"))
	equal(t, "filter", r.Client().Get(bg, filterKey).Val(), stored(append(kept, other...)...))
	equal(t, "scan", r.Client().Get(bg, filterKey+":scan").Val()[160:], "19882238830770164098")
	equal(t, "scans", d.scanCount(), 0)
}

func TestVersion1Ledger(t *testing.T) {
	t.Parallel()
	const ledger = "levee:ledger:db"
	r := withSamples(t, []any{"hset", ledger, ".calm", "1", // both were last seen in the future, so they stay alive
		"XBOHV6LDAS62PTXO", "1 17 8000000000000 8 2 2", "+5NINMAHQFMARPSNJ", "1 3 8000000000000 20 1 1"})
	m := join(t, r.URL(), 20)
	sharesBecome(t, "[5]", m)
	equal(t, "processes", m.Stats().Processes, 2)
	fields := r.Client().HGetAll(bg, ledger).Val()
	for _, known := range []string{".calm", ".server", "XBOHV6LDAS62PTXO", "+5NINMAHQFMARPSNJ"} {
		delete(fields, known)
	}
	matches(t, fmt.Sprint(fields), `map\[\w+:1 \d+ \d{13} 20 20 5\]`)
}

func TestVersion2Roster(t *testing.T) {
	t.Parallel()
	const roster, member = "levee:roster:{levee:ledger:db}", "ZCWIHZMDAKF5LHRV.1"
	r := withSamples(t)
	server := r.Client().InfoMap(bg, "server").Item("Server", "run_id")
	// The member was last seen in the future, so it stays alive. The override ends then too.
	must(t, r.Client().HSet(bg, roster,
		".head", `{"format":2,"server":"`+server+`","epoch":"1698525919012737","began":1698525919012,"seen":1698525922015,`+
			`"touched":1698525919012,"resumed":0,"rollCallUntil":1698525919012,"frozenUntil":1698525920512,"strictUntil":1698525920512,`+
			`"away":{"broken":0,"free":0},"seats":{"broken":0,"free":0},"late":{"broken":0,"free":0},"limits":{"8":1},`+
			`"override":{"loads":7,"stamp":1698525921010,"ends":7998529521010},`+
			`"total":{"held":2,"greedyForSeats":0,"max":2,"whole":2,"members":1,"modestMax":2},`+
			`"released":{"at":1698525922015,"limit":7,"ownLimit":7,"share":7,"members":0,"processes":0,"entries":1}}`,
		member, `{"seq":11,"seen":7998525922015,"at":7998525922015,"limit":"8","max":2,"want":0,"running":0,"whole":2,"parts":[0,0],`+
			`"grant":2,"held":2,"fallback":7998525922415,"short":0,"seatShort":0,"since":1698525920512,"waitingSince":1698525922015,`+
			`"modestMax":true,"modestWant":true}`).Err())
	for index, score := range map[string]string{"due": "7998525924015", "line": "", "spare": "-4294967298", "seats": "-2", "parts": ""} {
		must(t, r.Client().Do(bg, "zadd", roster+":"+index, "9000000000000000", ".").Err())
		if score != "" {
			must(t, r.Client().Do(bg, "zadd", roster+":"+index, score, member).Err())
		}
	}
	m := join(t, r.URL(), 20)
	sharesBecome(t, "[5]", m)
	equal(t, "processes", m.Stats().Processes, 2)
	equal(t, "the budget", m.Stats().FleetLimit, 7)
}

func TestVersion3Journal(t *testing.T) {
	t.Parallel()
	// The entries are from the future, so they are within any lag.
	entries := "1 1798233152268578 7998233152268578 w XBOHV6LDAS62PTXO c 3:a b 2:\n:\n"
	later := "2 7998233152268578 7998233152268579 ? XBOHV6LDAS62PTXO c 7:unknown\n"
	r := withSamples(t,
		[]any{"rpush", journalKey, entries, later, "3 2 7998233152268579 134 0 0 1798233152268578 99=1798233152268579"},
		[]any{"set", "levee:since:{0}", "1 00 1798233152268578"},
	)
	d := fullDatabase()
	c := instance(t, r.URL(), d, readsAReplica, func(c *config) { c.TTL = levee.Forever })
	for key, flags := range map[string]string{"a b": "2", "\n:": "2", "unknown": "0"} {
		reads(t, c, key, "of "+key)
		matches(t, r.Client().HGet(bg, recordKey(key), "h:").Val(), `1( \d+){5} `+flags+` \d+`)
	}

	d.put("unknown", "v2")
	must(t, r.Client().Del(bg, recordKey("unknown")).Err())
	must(t, r.Client().Publish(bg, "levee:events:0:journal", "3 1\n9 5 6 w XBOHV6LDAS62PTXO c 1:x\n10 6 7 w XBOHV6LDAS62PTXO c 7:unknown\n").Err())
	comesToRead(t, c, "unknown", "v2")

	must(t, c.Invalidate(bg, "k", ""))
	must(t, c.InvalidateAll(bg))
	matches(t, strings.Join(r.Client().LRange(bg, journalKey, 2, -1).Val(), ""), `3 7998233152268579 7998233152268580 w \w+ c 1:k 0:\n`+
		`4 7998233152268580 7998233152268581 g \w+ c 16:\d{16}\n3 4 7998233152268581 \d+ 0 \d+ 1798233152268578 99=1798233152268579 \d+=\d{16}`)
}

func TestVersion4Tags(t *testing.T) {
	r := withSamples(t,
		[]any{"hset", "levee:record:c:kept", "v:+tags", "1798233152268578 1798233152268000 1798233152270000 2 3:all 8:key:kept a value",
			"h:+tags", "1 0 9000000000000000 9000000000000000 1798233152276390 9000000000000000 4 2894528456"},
		[]any{"hset", "levee:record:c:written", "v:+tags", "1798233152268578 1798233152268000 1798233152270000 2 3:all 11:key:written a value",
			"h:+tags", "1 0 9000000000000000 9000000000000000 1798233152276390 9000000000000000 4 2376122680"},
		[]any{"set", "levee:generation:*tags", "1 1798233152268000 0"},
		[]any{"zadd", "levee:tags:{0}", 1798233152269000, "floor", 1798233152270000, "7035c8883bcc113b", 1798233152270001, "ceba738c51d18afb"},
	)
	c := instance(t, r.URL(), fullDatabase(), tagged, func(c *config) { c.TTL = levee.Forever })
	equal(t, "source", reads(t, c, "kept", "a value").Source, levee.FromRedis)
	reads(t, c, "written", "of written")
	matches(t, r.Client().HGet(bg, recordKey("written"), "v:+tags").Val(),
		sampleGeneration+" 1798233152268000 1798233152270001 2 11:key:written 16:value:of written of written")

	must(t, c.InvalidateTags(bg, "key:kept"))
	matches(t, r.Client().LIndex(bg, journalKey, -2).Val(), `\d+ \d+ \d+ w \w+ \*tags 32:7035c8883bcc113b\d{16}\n`)
}
