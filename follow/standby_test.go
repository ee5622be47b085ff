package follow_test

import (
	"context"
	"log/slog"
	"net/url"
	"sync"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// addStandby makes each commit wait for a standby, which calls stall before it acknowledges one.
// The commit is in the log meanwhile, and no query sees it.
func (s *shop) addStandby(stall func()) {
	switch s.Engine {
	case "mysql":
		s.addSemiSyncReplica(stall)
	case "postgres":
		s.addSynchronousStandby(stall)
	}
}

type eventHandler func(*replication.BinlogEvent)

func (h eventHandler) HandleEvent(e *replication.BinlogEvent) error {
	h(e)
	return nil
}

func (s *shop) addSemiSyncReplica(stall func()) {
	u := must(url.Parse(s.adminURL))
	password, _ := u.User.Password()
	cfg := replication.BinlogSyncerConfig{
		ServerID: 2, Flavor: gomysql.MySQLFlavor, Host: u.Host, User: "admin", Password: password, SemiSyncEnabled: true, DisableRetrySync: true,
		Logger: slog.New(slog.DiscardHandler), SynchronousEventHandler: eventHandler(func(e *replication.BinlogEvent) {
			if e.Header.EventType == replication.XID_EVENT {
				stall()
			}
		}),
	}
	var end gomysql.Position
	var unused string
	if s.isMariaDB() {
		cfg.Flavor = gomysql.MariaDBFlavor
		s.exec("SET GLOBAL rpl_semi_sync_master_enabled = ON, GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, GLOBAL rpl_semi_sync_master_timeout = 60000")
		check(s, s.admin.QueryRow("SHOW MASTER STATUS").Scan(&end.Name, &end.Pos, &unused, &unused))
	} else {
		s.exec("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'", "SET GLOBAL rpl_semi_sync_source_enabled = ON, GLOBAL rpl_semi_sync_source_timeout = 60000")
		check(s, s.admin.QueryRow("SHOW BINARY LOG STATUS").Scan(&end.Name, &end.Pos, &unused, &unused, &unused))
	}
	syncer := replication.NewBinlogSyncer(cfg)
	s.Cleanup(syncer.Close)
	must(syncer.StartSync(end))
	eventually(s, "the replica is connected", func() bool {
		var clients int
		return s.admin.QueryRow("SHOW STATUS LIKE 'Rpl_semi_sync_%_clients'").Scan(&unused, &clients) == nil && clients == 1
	})
}

func (s *shop) addSynchronousStandby(stall func()) {
	conn := must(pgconn.Connect(s.Context(), s.adminURL+"?replication=true&application_name=standby"))
	end := must(pglogrepl.IdentifySystem(s.Context(), conn)).XLogPos
	s.exec("SELECT pg_create_physical_replication_slot('standby')")
	check(s, pglogrepl.StartReplication(s.Context(), conn, "standby", end, pglogrepl.StartReplicationOptions{Mode: pglogrepl.PhysicalReplication}))
	var running sync.WaitGroup
	s.Cleanup(running.Wait)
	running.Go(func() {
		defer conn.Close(context.Background())
		for pglogrepl.SendStandbyStatusUpdate(s.Context(), conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: end}) == nil {
			message, err := conn.ReceiveMessage(s.Context())
			if err != nil {
				return
			}
			if m, ok := message.(*pgproto3.CopyData); ok && m.Data[0] == pglogrepl.XLogDataByteID {
				logged := must(pglogrepl.ParseXLogData(m.Data[1:]))
				end = logged.WALStart + pglogrepl.LSN(len(logged.WALData))
				stall()
			}
		}
	})
	s.exec("ALTER SYSTEM SET synchronous_standby_names = standby", "SELECT pg_reload_conf()")
	eventually(s, "the standby is synchronous", func() bool {
		return s.number("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == 1
	})
}
