// Package theme has the colors that the dashboard and the drills' report share.
package theme

import _ "embed" // for the style sheet

// CSS is the style sheet.
//
//go:embed theme.css
var CSS string
