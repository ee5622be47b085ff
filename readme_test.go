package levee_test

import (
	"os"
	"strings"
	"testing"
)

func TestDocsShowWhatIsTested(t *testing.T) {
	file := func(name string) string {
		text, err := os.ReadFile(name)
		must(t, err)
		return strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	_, program, _ := strings.Cut(file("example_readme_test.go"), "func Example() {")
	program = strings.TrimSuffix(strings.ReplaceAll(program, "\n\t", "\n"), "}\n")
	equal(t, "the README has the example", strings.Contains(file("README.md"), "```go"+program+"```"), true)
	equal(t, "operators are told the tested ACL", strings.Contains(file("docs/operations.md"), aclRules), true)
}
