package gateway

import (
	"net/http"
	"os"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/levee/levee/dashboard"
	"github.com/levee/levee/leveeprom"
)

// monitors are the gateway's views of itself.
type monitors struct {
	metrics   http.Handler
	dashboard *dashboard.Dashboard
}

// titleAt tells one gateway's tab from another's.
func titleAt(address string) string {
	host, _ := os.Hostname() // the port tells them apart on one machine
	return "levee on " + host + address[strings.LastIndex(address, ":"):]
}

// newMonitors shows what the gateway has opened of the config.
func (g *gateway) newMonitors(cfg *config) monitors {
	cfg.dashboard.Store = g.store
	board := dashboard.New(cfg.dashboard)
	registry := prometheus.NewRegistry()
	measured := leveeprom.Config{Store: g.store}
	for _, f := range g.followings {
		board.AddFollower(f.follower)
		measured.Followers = append(measured.Followers, f.follower)
	}
	for _, o := range cfg.origins {
		d := g.databases[o.Name]
		if d == nil {
			continue
		}
		board.AddOrigin(d.origin)
		board.AddDB(o.Name, d.loads)
		measured.Origins = append(measured.Origins, d.origin)
		registry.MustRegister(collectors.NewDBStatsCollector(d.loads, o.Name))
	}
	for _, k := range cfg.caches {
		if c := g.caches[k.Name]; c != nil {
			dashboard.AddCache(board, c.Cache)
			measured.Caches = append(measured.Caches, c.Cache)
		}
	}
	registry.MustRegister(leveeprom.NewCollector(measured),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return monitors{promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), board}
}

func (m monitors) close() {
	if m.dashboard != nil {
		_ = m.dashboard.Close() // it has no error to give
	}
}
