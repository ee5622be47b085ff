// Package secreturl keeps the passwords of URLs and DSNs out of what levee prints.
//
// It has two defences. Check refuses a URL whose password a driver would take for
// something else, before any connection is made. Hide masks a password in the words of
// a parser, a driver or a server, which may quote whatever they were given.
package secreturl

import (
	"errors"
	"regexp"
	"strings"
)

// ErrMalformed is the error of Check. It also stands in for the error of a URL parser,
// which quotes the URL.
var ErrMalformed = errors.New("not a URL like scheme://user:password@host:port/database; " +
	"special characters in a password, such as @ / ? # %, must be percent-encoded")

var (
	schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)

	// cutPassword matches a URL, less its scheme, whose password ends early at one of
	// "/?#". The @ that was meant to end it is then in the fragment, the path or the name
	// of the first parameter. An @ in the value of a parameter is in order, as in
	// ?user=me@server.
	cutPassword = regexp.MustCompile(`^[^/?#]*(?:#|/[^?]*@|[/?][^=]*@)`)

	twoAtSigns = regexp.MustCompile(`^[^/?]*@[^/?]*@`)
)

// Check refuses text that is not a URL, and a URL that a driver would split inside its
// password. The driver would send the pieces out as a host, a database or a parameter,
// and show them in errors. All else about the URL is for the driver to judge.
func Check(raw string) error {
	prefix := schemePrefix.FindStringSubmatch(raw)
	if prefix == nil {
		return ErrMalformed
	}
	// An empty fragment cuts nothing off.
	scheme, rest := strings.ToLower(prefix[1]), strings.TrimSuffix(raw[len(prefix[0]):], "#")
	malformed := cutPassword.MatchString(rest)
	switch {
	case scheme == "unix":
		// The path of a socket may hold an @.
		malformed = strings.Contains(rest, "#")
	case strings.HasPrefix(scheme, "redis"):
		// go-redis drops a fragment, which may be the end of a password among the parameters.
		malformed = malformed || strings.Contains(rest, "#")
	case strings.HasPrefix(scheme, "postgres"):
		// pgx ends the password at the first @, where the other drivers end it at the last.
		malformed = malformed || twoAtSigns.MatchString(rest)
	}
	if malformed {
		return ErrMalformed
	}
	return nil
}
