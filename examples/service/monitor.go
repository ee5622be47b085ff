package main

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/levee/levee"
	"github.com/levee/levee/dashboard"
	"github.com/levee/levee/leveeprom"
)

func (s *shop) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewDBStatsCollector(s.table.db, "shop"), leveeprom.NewCollector(leveeprom.Config{
		Store: s.store, Origins: []*levee.Origin{s.origin}, Caches: []leveeprom.Cache{s.products, s.slugs, s.pages},
	}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// dashboard hides the keys, which would show one tenant what another's customers read.
func (s *shop) dashboard() *dashboard.Dashboard {
	d := dashboard.New(dashboard.Config{Title: "Shop", Store: s.store, HideKeys: true})
	dashboard.AddCache(d, s.products)
	dashboard.AddCache(d, s.slugs)
	dashboard.AddCache(d, s.pages)
	d.AddOrigin(s.origin)
	d.AddDB("shop", s.table.db)
	return d
}
