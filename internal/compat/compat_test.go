package compat

import (
	"strings"
	"testing"

	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// The scenarios are subtests of one test so that they can share its two builds.
func TestReleasedAndCurrentProcessesShareARedis(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a real server and two builds")
	}
	released, current := buildReleased(t), buildCurrent(t)
	scenarios := map[string]func(t *testing.T, a, b build){
		"records":        readsTheOthersRecords,
		"filter":         usesTheOthersFilter,
		"stampede":       waitsForTheOthersLoad,
		"batch stampede": waitsForTheOthersBatch,
		"writes":         hearsTheOthersWrites,
		"break":          checksItsCopiesAfterABreak,
		"cluster":        hearsTheOthersWritesOnACluster,
		"fence":          fencesTheOthersLoad,
		"budget":         sharesTheOthersBudget,
		"deploy":         keepsTheBudgetThroughADeploy,
	}
	for name, scenario := range map[string]func(*testing.T, build){
		"tags": comesToNoHarmFromTags, "nested": isObeyedByANestedLoad, "follow": isReachedByAFollower, "dashboard": isListedOnTheDashboard,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, released)
		})
	}
	for name, scenario := range scenarios {
		for _, pair := range [][2]build{{released, current}, {current, released}} {
			t.Run(name+"/"+pair[0].name+" first", func(t *testing.T) {
				t.Parallel()
				scenario(t, pair[0], pair[1])
			})
		}
	}
}

func TestAMissingCommitIsExplained(t *testing.T) {
	missing := strings.Repeat("1", len(releasedCommit))
	_, err := archiveOf(missing)
	if err == nil || !strings.Contains(err.Error(), missing) || !strings.Contains(err.Error(), "git fetch --unshallow") {
		t.Errorf("got %v, want an error that names the commit and says how to get it", err)
	}
}
