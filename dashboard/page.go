package dashboard

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"strings"
	"sync"

	"github.com/levee/levee/internal/theme"
)

//go:embed assets/*.html assets/*.css assets/*.js
var assets embed.FS

// A page is one document with its style and script inside. Linked assets would need
// relative URLs, which lead out of a mount point that has no final slash.
//
// It holds nothing of the user's: all of that arrives as JSON, and is set as text.
type page struct {
	html   []byte
	policy string
}

var thePage = sync.OnceValue(func() page {
	style := withoutCRs(theme.CSS) + join("page.css")
	// The scripts share one scope. main.js starts the page, so it comes last.
	script := `"use strict";` + join(
		"dom.js", "format.js", "keys.js", "chart.js", "problems.js", "overview.js", "database.js", "cache.js", "fleet.js", "main.js")
	html := strings.NewReplacer(
		"<style></style>", "<style>"+style+"</style>",
		"<script></script>", "<script>"+script+"</script>",
	).Replace(join("page.html"))

	return page{[]byte(html), strings.Join([]string{
		"default-src 'none'",
		"script-src " + hash(script),
		"style-src " + hash(style),
		"connect-src 'self'",
		"img-src data:", // the icon
		"base-uri 'none'",
		"form-action 'none'",
		"frame-ancestors 'none'",
		"require-trusted-types-for 'script'", // innerHTML and its like throw
	}, "; ")}
})

func join(names ...string) string {
	var all []byte
	for _, name := range names {
		text, err := assets.ReadFile("assets/" + name)
		if err != nil {
			panic(err) // a misspelt name above
		}
		all = append(all, text...)
	}
	return withoutCRs(string(all))
}

// withoutCRs drops those of a Windows checkout, as a browser does before it hashes.
func withoutCRs(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
