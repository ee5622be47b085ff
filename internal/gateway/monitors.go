package gateway

import (
	"net/http"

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

func (g *gateway) newMonitors(cfg *config) monitors {
	board := dashboard.New(dashboard.Config{Store: g.store, HideKeys: cfg.hideKeys})
	registry := prometheus.NewRegistry()
	measured := leveeprom.Config{Store: g.store, Followers: followersOf(g.followings)}
	for _, o := range cfg.origins {
		d := g.databases[o.Name]
		board.AddOrigin(d.origin)
		board.AddDB(o.Name, d.loads)
		measured.Origins = append(measured.Origins, d.origin)
		registry.MustRegister(collectors.NewDBStatsCollector(d.loads, o.Name))
	}
	for _, k := range cfg.caches {
		c := g.caches[k.Name].Cache
		dashboard.AddCache(board, c)
		measured.Caches = append(measured.Caches, c)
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
