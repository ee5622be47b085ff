package binlog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

// An offset is a place in one of the log's files.
type offset struct {
	file  string
	bytes uint64
}

// after compares files by their numbers, which outgrow their six digits in time.
func (a offset) after(b offset) bool {
	if a.file == b.file {
		return a.bytes > b.bytes
	}
	number := func(file string) uint64 {
		n, _ := strconv.ParseUint(file[strings.LastIndex(file, ".")+1:], 10, 64)
		return n
	}
	return number(a.file) > number(b.file)
}

// byOffset is the place of a stream of MariaDB, which says by an offset how much of its log is visible.
// Its GTIDs, and SHOW MASTER STATUS, are ahead of that.
type byOffset struct {
	db *sql.DB
	at offset
	// created is when the file was, which tells it from one of the same name after RESET MASTER.
	// It is 0 until the file's first event.
	created uint32

	mu   sync.Mutex
	read offset // the end of the last commit
}

func openOffset(ctx context.Context, db *sql.DB, text string, atEnd bool) (_ place, err error) {
	p := &byOffset{db: db}
	if atEnd {
		p.at, err = p.visibleEnd(ctx)
	} else if _, bad := fmt.Sscanf(text, "%q %d %d", &p.at.file, &p.created, &p.at.bytes); bad != nil || p.at.bytes > math.MaxUint32 {
		err = fmt.Errorf("%w: no stream can begin at the checkpoint", feed.ErrGap)
	}
	p.read = p.at
	return p, err
}

func (p *byOffset) visibleEnd(ctx context.Context) (end offset, _ error) {
	var name, value string
	err := catalog.Each(ctx, p.db, `SHOW STATUS LIKE 'binlog\_snapshot\_%'`, nil, func() {
		if strings.HasSuffix(name, "file") {
			end.file = value
		} else {
			end.bytes, _ = strconv.ParseUint(value, 10, 64)
		}
	}, &name, &value)
	if err == nil && end.file == "" {
		err = errors.New("the server does not give binlog_snapshot_file")
	}
	return end, err
}

func (p *byOffset) start(s *replication.BinlogSyncer) (*replication.BinlogStreamer, error) {
	return s.StartSync(gomysql.Position{Name: p.at.file, Pos: uint32(p.at.bytes)})
}

func (p *byOffset) note(e *replication.BinlogEvent) error {
	switch event := e.Event.(type) {
	case *replication.RotateEvent:
		if file := string(event.NextLogName); file != p.at.file {
			p.at, p.created = offset{file, event.Position}, 0
		}
		return nil
	case *replication.FormatDescriptionEvent:
		if p.created != 0 && p.created != e.Header.Timestamp {
			return fmt.Errorf("%w: the log has been reset", feed.ErrGap)
		}
		p.created = e.Header.Timestamp
	}
	// An event has only 32 bits for its end, and one transaction can take a file past that.
	if step := e.Header.LogPos - uint32(p.at.bytes); e.Header.LogPos != 0 && int32(step) > 0 {
		p.at.bytes += uint64(step)
	}
	return nil
}

func (p *byOffset) commit(tell func(position string)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.read = p.at
	tell(fmt.Sprintf("%q %d %d", p.at.file, p.created, p.at.bytes))
}

func (p *byOffset) readUpTo() offset {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.read
}

func (p *byOffset) visible() func(context.Context) (bool, error) {
	read := p.readUpTo()
	return func(ctx context.Context) (bool, error) {
		end, err := p.visibleEnd(ctx)
		return !read.after(end), err
	}
}

func (p *byOffset) head(ctx context.Context) (func() bool, error) {
	end, err := p.visibleEnd(ctx)
	return func() bool { return !end.after(p.readUpTo()) }, err
}
