package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/levee/levee/dashboard"
)

// A released process ignores a roll call, and is listed from the ledger.
func isListedOnTheDashboard(t *testing.T, released build) {
	f := newFleet(t)
	reader := f.start(released, "-budget=6")
	d := dashboard.NewFleet(dashboard.Config{Store: f.openStore(f.redis.URL())})
	defer d.Close()
	await(t, "the fleet's view", func() string {
		var report struct {
			Processes []struct{ Answers bool }
			Origins   []struct {
				Budget int `json:"fleet_limit"`
			}
		}
		w := httptest.NewRecorder()
		d.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
		must(t, json.Unmarshal(w.Body.Bytes(), &report))
		return fmt.Sprint(report)
	}, "{[{false}] [{6}]}")
	f.expectRows(reader.lookup(f.db.insert("present", 1)...))
}
