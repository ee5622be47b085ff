package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/levee/levee/bench/internal/measure"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
	"github.com/levee/levee/internal/scratch"
)

var measuredModules = []string{
	"github.com/go-redis/cache/v9",
	"github.com/maypok86/otter/v2",
	"github.com/redis/go-redis/v9",
	"github.com/redis/rueidis",
	"github.com/redis/rueidis/rueidisaside",
	"github.com/viccon/sturdyc",
	"github.com/zeromicro/go-zero",
}

// describe prints what a reader needs to repeat the run.
func describe(ctx context.Context, out io.Writer, redis *scratch.Redis, cfg measure.Config) error {
	info, err := redis.Client().Info(ctx, "server").Result()
	if err != nil {
		return err
	}
	t := report.Table{Title: "Set-up", Head: []string{"Part", "Version or size"}}
	t.Add("CPU", fmt.Sprintf("%s, %d logical cores, shared with Redis", cpuModel(), runtime.NumCPU()))
	t.Add("Go", fmt.Sprintf("%s %s/%s, GOMAXPROCS %d", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0)))
	if version := probe.Field(info, "valkey_version"); version != "" {
		t.Add("Valkey", version)
	} else {
		t.Add("Redis", probe.Field(info, "redis_version"))
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if slices.Contains(measuredModules, module.Path) {
				t.Add(module.Path, module.Version)
			}
		}
	}
	t.Add("Value", fmt.Sprintf("a struct of %d bytes as JSON", work.EncodedSize))
	t.Add("Rounds", fmt.Sprintf("%d, of %v for each contender; figures are medians", cfg.Rounds, cfg.Length))
	fmt.Fprintln(out, "# levee and its peers")
	t.Print(out)
	return nil
}

func cpuModel() string {
	text, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	_, rest, _ := strings.Cut(string(text), "model name")
	line, _, _ := strings.Cut(rest, "\n")
	return cmp.Or(strings.Trim(line, "\t :"), "unknown model")
}
