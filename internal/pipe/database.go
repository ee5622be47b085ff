package pipe

import (
	"context"
	"errors"
	"net"
	"reflect"
	"runtime"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// databaseOf returns the number of the client's database, without a call to Redis.
func databaseOf(client redis.UniversalClient) (int, error) {
	cluster, ok := client.(*redis.ClusterClient)
	if !ok {
		return client.(*redis.Client).Options().DB, nil
	}
	// A failover cluster client has its database nowhere but in an OnConnect of go-redis's
	// making, which selects it. Any other OnConnect is the user's, and not ours to call.
	onConnect := cluster.Options().OnConnect
	if onConnect == nil || !strings.Contains(runtime.FuncForPC(reflect.ValueOf(onConnect).Pointer()).Name(), ".NewFailoverClusterClient.") {
		return 0, nil
	}
	spy := &selectSpy{}
	unconnected := redis.NewClient(&redis.Options{MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}})
	defer unconnected.Close()
	unconnected.AddHook(spy)
	conn := unconnected.Conn()
	defer conn.Close()
	_ = onConnect(context.Background(), conn) // fails at its SELECT, and so stops short of the user's OnConnect
	if !spy.selected {
		return 0, errors.New("the database of this failover cluster client cannot be learned; use redis.NewFailoverClient")
	}
	return spy.db, nil
}

// A selectSpy is a hook that lets nothing through, and notes the argument of a SELECT.
type selectSpy struct {
	db       int
	selected bool
}

var errNotSent = errors.New("not sent")

func (*selectSpy) DialHook(redis.DialHook) redis.DialHook {
	return func(context.Context, string, string) (net.Conn, error) { return nil, errNotSent }
}

func (s *selectSpy) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); cmd.Name() == "select" && len(args) == 2 {
			s.db, s.selected = args[1].(int)
		}
		return errNotSent
	}
}

func (*selectSpy) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(context.Context, []redis.Cmder) error { return errNotSent }
}
