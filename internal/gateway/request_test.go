package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
)

func TestCacheControlGivesTheReadOptions(t *testing.T) {
	for line, want := range map[string]levee.ReadOptions{
		"":                           {},
		"no-store, no-transform, x=": {},
		"max-stale":                  {},
		"No-Cache":                   {SkipLocal: true, NoStale: true},
		"max-stale=0":                {NoStale: true},
		"must-revalidate":            {NoStale: true},
		"max-age=-1":                 {MaxAge: time.Nanosecond, NoStale: true},
		"max-age=0.5":                {MaxAge: time.Second / 2, NoStale: true},
		"only-if-cached":             {NoLoad: true},
		"max-age=0":                  {MaxAge: time.Nanosecond, NoStale: true},
		`max-age="5" ,max-stale=9`:   {MaxAge: 5 * time.Second},
		"max-age=99999999999999":     {MaxAge: (1<<31 - 1) * time.Second, NoStale: true},
	} {
		if got, err := readOptions([]string{line}); err != nil || got != want {
			t.Errorf("%q: got %+v, %v; want %+v", line, got, err, want)
		}
	}
}

func TestHeadersReachTheRead(t *testing.T) {
	db, vars := users(t)
	s := start(t, usersConfig, vars)
	for _, request := range []string{"GET /v1/user/u1", "GET /v1/user?key=u1"} {
		s.expect(t, "DELETE /v1/user", 204, "")
		execute(t, db, "UPDATE users SET name = 'Old'")
		s.expect(t, request, 504, "not_cached", header("Cache-Control", "only-if-cached"))
		s.expect(t, request, 200, "Old")
		execute(t, db, "UPDATE users SET name = 'New'")
		s.expect(t, request, 200, "Old", header("Cache-Control", "only-if-cached, max-age=60"))
		s.expect(t, request, 200, "New", header("Cache-Control", "max-age=0"))

		s.expect(t, request, 400, "number of seconds", header("Cache-Control", "max-age=5s"))
		s.expect(t, request, 400, "batch, normal or critical", header("Levee-Priority", "high"))
		s.expect(t, request, 400, "256 bytes", header("Levee-Tenant", strings.Repeat("t", 257)))
	}
}

// A full queue sheds a lower priority first, and within one the tenant with the most loads waiting.
func TestPriorityAndTenantDecideWhoIsShed(t *testing.T) {
	for name, headers := range map[string][2]func(*http.Request){
		"priority": {header("Levee-Priority", "batch"), header("Levee-Priority", "Critical")},
		"tenant":   {header("Levee-Tenant", "large"), header("Levee-Tenant", "small")},
	} {
		t.Run(name, func(t *testing.T) {
			_, vars := users(t)
			s := start(t, strings.Replace(usersConfig, "${DB}", "${DB}\n    max_loads: 1\n    max_queue: 3\n    max_wait: off", 1), vars)
			d := s.databases["db"]
			release := occupy(t, d)
			earlier, later := make(chan int, 3), make(chan int, 1)
			for i := range 3 {
				go func() { earlier <- s.do(fmt.Sprint("GET /v1/user/absent", i), headers[0]).Code }()
			}
			eventually(t, "the queue is full", func() bool { return d.origin.Stats().Queued == 3 })
			go func() { later <- s.do("GET /v1/user/u1", headers[1]).Code }()
			select {
			case status := <-earlier:
				release()
				if got := [4]int{status, <-earlier, <-earlier, <-later}; got != [4]int{503, 404, 404, 200} {
					t.Errorf("got %v", got)
				}
			case status := <-later:
				release()
				t.Errorf("the later read was answered first, with %d", status)
			}
		})
	}
}

func TestUnchangedAnswerIsNotSentAgain(t *testing.T) {
	for _, request := range []string{"GET /v1/user/u1", "GET /v1/user?key=u1&key=u9"} {
		db, vars := users(t)
		s := start(t, usersConfig, vars)
		etag := s.expect(t, request, 200, "Ada").Get("ETag")
		s.expect(t, "DELETE /v1/user", 204, "")
		for _, offered := range []string{etag, `"other", W/` + etag, "*"} {
			if w := s.do(request, header("If-None-Match", offered)); w.Code != 304 || w.Body.Len() > 0 || w.Header().Get("ETag") != etag {
				t.Errorf("%s with %s: %d %s", request, offered, w.Code, w.Body)
			}
		}
		execute(t, db, "UPDATE users SET name = 'New'")
		s.expect(t, "DELETE /v1/user", 204, "")
		s.expect(t, request, 200, "New", header("If-None-Match", etag))
		s.expect(t, "GET /v1/user/u9", 404, "not_found", header("If-None-Match", "*"))
	}
}

// A slowClient calls note before each write, with how much it has taken.
type slowClient struct {
	*httptest.ResponseRecorder
	note func(written int)
}

func (c slowClient) Write(p []byte) (int, error) {
	c.note(c.Body.Len())
	return c.ResponseRecorder.Write(p)
}

func TestLargeBatchIsReadAsItsClientTakesIt(t *testing.T) {
	_, vars := users(t)
	const size, keys = 1 << 20, 20
	s := start(t, oneCache(fmt.Sprintf("SELECT ? AS k, hex(zeroblob(%d)) AS v", size/2), "", ""), vars)
	target := "http://127.0.0.1/v1/c?key="
	for i := range keys {
		target += fmt.Sprint("&key=", i)
	}
	s.do("GET " + strings.TrimPrefix(target, "http://127.0.0.1")) // the first batch knows nothing of the values' size

	c := s.caches["c"]
	before := c.Stats().LocalHits
	w := slowClient{httptest.NewRecorder(), func(written int) {
		if held := int(c.Stats().LocalHits-before)*size - written; held > waveBytes {
			t.Errorf("%d bytes have been read and not written", held)
		}
	}}
	s.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	var answer struct {
		Values map[string]struct{ K, V string }
		Failed map[string]refusal
	}
	must(t, json.Unmarshal(w.Body.Bytes(), &answer))
	if last := answer.Values["19"]; len(answer.Values) != keys || last.K != "19" || len(last.V) != size || answer.Failed[""] != invalidKey {
		t.Errorf("got %d values, and the failures %v", len(answer.Values), answer.Failed)
	}
}

func TestReadTokenCannotInvalidate(t *testing.T) {
	_, vars := users(t)
	s := start(t, usersConfig, vars)
	s.Handler = s.handler(tokens{full: "full", read: "read"})
	reader := header("Authorization", "Bearer read")
	s.expect(t, "GET /v1/user/u1", 200, "Ada", reader)
	s.expect(t, "GET /metrics", 200, "levee_", reader)
	for _, path := range []string{"user", "user/u1", "user?key=u1", "_tags/a", "_tags?tag=a"} {
		s.expect(t, "DELETE /v1/"+path, 403, "read_only", reader)
	}
	if n := s.caches["user"].Stats().Writes; n != 0 {
		t.Errorf("%d writes", n)
	}
	s.expect(t, "DELETE /v1/user", 204, "", header("Authorization", "Bearer full"))
}
