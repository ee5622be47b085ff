package contender

import (
	"context"
	"crypto/tls"
	"database/sql"
	"encoding/json"
	"errors"
	"net"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/levee/levee/bench/internal/work"
)

func openRueidisAside(_ context.Context, s Setup) (*Client, error) {
	options := rueidis.ClientOption{InitAddress: []string{s.Addr}, DisableCache: s.LocalSize == 0}
	if s.Meter != nil {
		options.DialCtxFn = func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return s.Meter.Dial(ctx, "tcp", addr)
		}
	}
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: options})
	if err != nil {
		return nil, err
	}
	const absent = "_nil_"
	encode := func(p *work.Product) (string, error) {
		if p == nil {
			return absent, nil
		}
		data, err := json.Marshal(p)
		return string(data), err
	}
	typed := rueidisaside.NewTypedCacheAsideClient(client, encode, func(text string) (*work.Product, error) {
		if text == absent {
			return nil, sql.ErrNoRows
		}
		p := new(work.Product)
		return p, json.Unmarshal([]byte(text), p)
	})
	load := func(ctx context.Context, key string) (*work.Product, error) {
		p, err := s.DB.Load(ctx, key)
		if errors.Is(err, sql.ErrNoRows) {
			return nil, nil
		}
		return &p, err
	}
	return &Client{
		Get: func(ctx context.Context, key string) (work.Product, error) {
			p, err := typed.Get(ctx, TTL, key, load)
			if err != nil {
				return work.Product{}, err
			}
			return *p, nil
		},
		Invalidate: typed.Del,
		Close:      client.Close,
	}, nil
}
