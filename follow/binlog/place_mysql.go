package binlog

import (
	"context"
	"database/sql"
	"fmt"
	"sync"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/levee/levee/internal/feed"
)

// byGTIDs is the place of a stream of MySQL, which adds a GTID to gtid_executed when its commit
// is visible. SHOW BINARY LOG STATUS is ahead of that.
type byGTIDs struct {
	db   *sql.DB
	open *replication.GTIDEvent // of the transaction that is being read

	mu   sync.Mutex
	read *gomysql.MysqlGTIDSet
}

func openGTIDs(ctx context.Context, db *sql.DB, text string, atEnd bool) (place, error) {
	p := &byGTIDs{db: db}
	read, err := p.executed(ctx)
	if err != nil {
		return nil, err
	}
	if executed := read; !atEnd {
		// The server would say nothing of transactions that it has lost.
		if read, err = gomysql.ParseMysqlGTIDSet(text); err != nil || !executed.Contain(read) {
			return nil, fmt.Errorf("%w: the server lacks transactions that are behind the checkpoint", feed.ErrGap)
		}
	}
	p.read = read.(*gomysql.MysqlGTIDSet)
	return p, nil
}

func (p *byGTIDs) executed(ctx context.Context) (gomysql.GTIDSet, error) {
	var text string
	if err := p.db.QueryRowContext(ctx, "SELECT @@GLOBAL.gtid_executed").Scan(&text); err != nil {
		return nil, err
	}
	return gomysql.ParseMysqlGTIDSet(text)
}

func (p *byGTIDs) start(s *replication.BinlogSyncer) (*replication.BinlogStreamer, error) {
	return s.StartSyncGTID(p.read.Clone())
}

func (p *byGTIDs) note(e *replication.BinlogEvent) error {
	switch event := e.Event.(type) {
	case *replication.GTIDEvent:
		p.open = event
	case *replication.GtidTaggedLogEvent:
		p.open = &event.GTIDEvent
	}
	return nil
}

func (p *byGTIDs) commit(tell func(position string)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.open; e != nil {
		p.read.AddGTIDWithTag([16]byte(e.SID), e.Tag, e.GNO)
	}
	p.open = nil
	tell(p.read.String())
}

func (p *byGTIDs) visible() func(context.Context) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	read := p.read.Clone()
	return func(ctx context.Context) (bool, error) {
		executed, err := p.executed(ctx)
		return err == nil && executed.Contain(read), err
	}
}

func (p *byGTIDs) head(ctx context.Context) (func() bool, error) {
	executed, err := p.executed(ctx)
	return func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.read.Contain(executed)
	}, err
}
