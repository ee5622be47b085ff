package measure

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

const loadsPerStore = 4 // in the fleet's budget

type fleetFigures struct {
	idle, writing probe.Usage // over Idle, and for all Writes
	idleSent      int
	delivered     int64
}

func (l *Lab) fleet(ctx context.Context) error {
	if !l.picked(contender.Levee) {
		return nil
	}
	idle := report.Table{
		Title: "An idle fleet, each second",
		Note:  fmt.Sprintf("Each Store has one cache and one Origin with FleetMaxLoads. Watched for %v once the budget is divided. No Stores is the server's own cost.", l.Idle),
		Head:  []string{"Stores", "Commands sent", "With those that scripts call", "Bytes to Redis", "Bytes from Redis", "Redis CPU, ms"},
	}
	writes := report.Table{
		Title: "One write to a fleet",
		Note: fmt.Sprintf("The mean of %s calls of Invalidate, one after another, less the idle traffic of that time. "+
			"Messages are counted on the subscribers' connections. The last column is 1 s ÷ the CPU of a write; writes that overlap share system calls, and cost less.", report.Number(l.Writes)),
		Head: []string{"Stores", "Messages delivered", "Commands, with those that scripts call", "Bytes to Redis", "Bytes from Redis", "Redis CPU, µs", "Writes a second that fill a core"},
	}
	// If a size is too much for the machine, the smaller ones are still of use.
	defer writes.Print(l.out)
	defer idle.Print(l.out)
	for _, n := range append([]int{0}, l.Stores...) {
		f, err := l.fleetOf(ctx, n)
		if err != nil {
			return blame(fmt.Sprint(n, " Stores"), err)
		}
		idle.Add(fleetRow(n, l.Idle.Seconds(), float64(f.idleSent), f.idle, 1e3)...)
		if n > 0 {
			row := fleetRow(n, float64(l.Writes), float64(f.delivered), f.writing, 1e6)
			writes.Add(append(row, report.Number(float64(l.Writes)/f.writing.CPUSeconds))...)
		}
	}
	return nil
}

func fleetRow(stores int, per, count float64, u probe.Usage, cpuUnit float64) []string {
	row := []string{report.Number(stores)}
	for _, total := range []float64{count, u.Commands, u.BytesIn, u.BytesOut, u.CPUSeconds * cpuUnit} {
		row = append(row, report.Number(total/per))
	}
	return row
}

func (l *Lab) fleetOf(ctx context.Context, n int) (f fleetFigures, err error) {
	admin, meter := l.redis.Client(), new(probe.Meter)
	if err := admin.FlushAll(ctx).Err(); err != nil { // the last fleet's ledger
		return f, err
	}
	setup := l.setup(new(work.Database))
	setup.Meter, setup.FleetMaxLoads = meter, n*loadsPerStore
	g, err := openSettledFleet(ctx, n, setup)
	if err != nil {
		return f, err
	}
	defer g.close()
	wait := func() error { return pause(ctx, l.Idle) }
	if n == 0 {
		f.idle, err = probe.Use(ctx, wait, admin)
		return f, err
	}
	time.Sleep(l.Idle / 3) // the last quick reports to the ledger
	count, err := probe.Monitor(ctx, admin, wait)
	if err != nil {
		return f, err
	}
	f.idleSent = count.Sent
	if f.idle, err = probe.Use(ctx, wait, admin); err != nil {
		return f, err
	}

	if _, _, err := l.write(ctx, g, meter, l.newKeys(1), f.idle); err != nil { // loads the script
		return f, err
	}
	f.writing, f.delivered, err = l.write(ctx, g, meter, l.newKeys(l.Writes), f.idle)
	return f, err
}

// write invalidates keys from one Store, and waits until the others have heard.
func (l *Lab) write(ctx context.Context, g group, meter *probe.Meter, keys []work.Key, idle probe.Usage) (_ probe.Usage, delivered int64, _ error) {
	before, start := meter.Received.Load(), time.Now()
	used, err := probe.Use(ctx, func() error {
		for _, key := range keys {
			if err := g[0].Invalidate(ctx, key.Text); err != nil {
				return err
			}
		}
		return await(ctx, "the messages", 20*time.Millisecond, func() bool {
			last := delivered
			delivered = meter.Received.Load() - before
			return delivered == last && delivered >= int64(len(keys)*(len(g)-1))
		})
	}, l.redis.Client())
	return used.Less(idle, float64(time.Since(start))/float64(l.Idle)), delivered, err
}
