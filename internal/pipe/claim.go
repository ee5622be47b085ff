package pipe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// A claim is a run of slots, with the address that their master announces.
type claim struct {
	first, last int
	addr        string
}

// noAddress is what a Cluster gives for a master whose address another node has taken.
const noAddress = ":0"

// askNode returns the Cluster's map as one node has it. CLUSTER SLOTS comes first because
// it keeps the slots of a failed master on every version. CLUSTER SHARDS is for a user
// who may call only that.
func askNode(ctx context.Context, node *redis.Client, patience time.Duration) ([]claim, error) {
	ctx, cancel := context.WithTimeout(ctx, maxReplyTimeouts*patience)
	defer cancel()
	node = node.WithTimeout(patience)
	slots, err := node.ClusterSlots(ctx).Result() //nolint:staticcheck // CLUSTER SHARDS can leave out the slots of a failed master.
	if _, refused := errors.AsType[redis.Error](err); refused {
		if shards, shardsErr := node.ClusterShards(ctx).Result(); shardsErr == nil {
			slots, err = slotsOf(shards, node.Options().TLSConfig != nil), nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: reading the Cluster's slots: %w", node.Options().Addr, err)
	}
	return claimsOf(slots)
}

// claimsOf returns the claims in the order of their slots.
func claimsOf(slots []redis.ClusterSlot) (claims []claim, err error) {
	for _, s := range slots {
		// A lone node that speaks only TLS may know neither its address nor its port.
		if len(s.Nodes) > 0 && (s.Nodes[0].Addr != noAddress || len(slots) == 1) {
			claims = append(claims, claim{s.Start, s.End, s.Nodes[0].Addr})
		}
	}
	if len(claims) == 0 {
		return nil, errNoSlots
	}
	slices.SortFunc(claims, func(a, b claim) int { return a.first - b.first })
	return claims, nil
}

// slotsOf puts a reply to CLUSTER SHARDS into the form of one to CLUSTER SLOTS.
func slotsOf(shards []redis.ClusterShard, overTLS bool) (slots []redis.ClusterSlot) {
	for _, shard := range shards {
		var master []redis.ClusterNode
		for _, node := range shard.Nodes {
			// A master that has failed stays in its shard beside the one that took over.
			if node.Role != "master" || master != nil && node.Health != "online" {
				continue
			}
			port := node.Port
			if overTLS && node.TLSPort != 0 {
				port = node.TLSPort
			}
			master = []redis.ClusterNode{{Addr: net.JoinHostPort(node.Endpoint, strconv.FormatInt(port, 10))}}
		}
		for _, r := range shard.Slots {
			slots = append(slots, redis.ClusterSlot{Start: int(r.Start), End: int(r.End), Nodes: master})
		}
	}
	return slots
}
