package leveeprom_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/leveeprom"
)

const (
	rulesFile = "../examples/alerts.yml"
	casesFile = "../examples/alerts_test.yml"
)

// selector finds a metric in a rule, with the label that it is filtered by and that label's values.
var selector = regexp.MustCompile(`(levee_\w+)(?:\{(\w+)=~?"([^"]*)"\})?`)

type rule struct{ Alert, Expr string }

func readYAML(t *testing.T, file string, into any) {
	t.Helper()
	data, err := os.ReadFile(file)
	must(t, err)
	must(t, yaml.Unmarshal(data, into))
}

func rules(t *testing.T) (all []rule) {
	t.Helper()
	var file struct{ Groups []struct{ Rules []rule } }
	readYAML(t, rulesFile, &file)
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatalf("no rules in %s", rulesFile)
	}
	return all
}

func TestAlertRulesPassTheirCasesInPromtool(t *testing.T) {
	if testing.Short() {
		t.Skip("needs promtool")
	}
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		t.Fatalf("%v: run scripts/test, which installs it, or go test -short", err)
	}
	// Reading the files here makes go test run this again when one of them changes.
	rules(t)
	readYAML(t, casesFile, new(any))
	if out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", casesFile).CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
}

// The case named "healthy" expects no alert at all, which proves nothing of a rule whose
// series it lacks.
func TestEachAlertRuleHasACaseThatFiresAndHealthySeries(t *testing.T) {
	var file struct {
		Tests []struct {
			Name   string
			Inputs []struct{ Series string } `yaml:"input_series"`
			Checks []struct {
				Alertname string
				Alerts    []any `yaml:"exp_alerts"`
			} `yaml:"alert_rule_test"`
		}
	}
	readYAML(t, casesFile, &file)
	fires := map[string]bool{}
	var healthy []string
	for _, c := range file.Tests {
		for _, check := range c.Checks {
			fires[check.Alertname] = fires[check.Alertname] || len(check.Alerts) > 0
		}
		for _, input := range c.Inputs {
			if c.Name == "healthy" {
				healthy = append(healthy, input.Series)
			}
		}
	}
	for _, rule := range rules(t) {
		if !fires[rule.Alert] {
			t.Errorf("%s fires in no case of %s", rule.Alert, casesFile)
		}
		for _, s := range selector.FindAllStringSubmatch(rule.Expr, -1) {
			pattern := "^" + s[1] + `\{`
			if label, values := s[2], s[3]; label != "" {
				pattern += ".*" + label + `="(` + values + `)"`
			}
			if !slices.ContainsFunc(healthy, regexp.MustCompile(pattern).MatchString) {
				t.Errorf("%s: the healthy case has no series for %s", rule.Alert, s[0])
			}
		}
	}
}

func TestAlertRulesUseSeriesThatExist(t *testing.T) {
	store, err := levee.OpenStore(testserver.Redis(t).URL(), levee.StoreConfig{})
	must(t, err)
	defer store.Close()
	text := scrape(t, leveeprom.Config{
		Store:     store,
		Origins:   []*levee.Origin{origin(t, levee.OriginConfig{})},
		Caches:    []leveeprom.Cache{fixed{"c", levee.Stats{Filter: levee.FilterStats{Enabled: true}}}},
		Followers: []leveeprom.Follower{follower{}},
	})
	exists := func(pattern string) bool { return regexp.MustCompile("(?m)^" + pattern).MatchString(text) }

	docs, err := os.ReadFile("../docs/metrics.md")
	must(t, err)
	for _, rule := range rules(t) {
		selectors := selector.FindAllStringSubmatch(rule.Expr, -1)
		if len(selectors) == 0 || !strings.Contains(string(docs), "`"+rule.Alert+"`") {
			t.Errorf("%s uses no metric, or is not in the docs", rule.Alert)
		}
		for _, s := range selectors {
			name, label, values := s[1], s[2], s[3]
			if !exists(name + "[{ ]") {
				t.Errorf("%s: there is no %s", rule.Alert, name)
			}
			for value := range strings.SplitSeq(values, "|") {
				if label != "" && !exists(name+`\{.*\b`+label+`="`+value+`"`) {
					t.Errorf("%s: %s has no %s=%q", rule.Alert, name, label, value)
				}
			}
		}
	}
}

type follower follow.Stats

func (follower) Name() string          { return "shop" }
func (f follower) Stats() follow.Stats { return follow.Stats(f) }
