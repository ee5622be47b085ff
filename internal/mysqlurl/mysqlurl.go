// Package mysqlurl reads the URL of a MySQL or MariaDB database.
package mysqlurl

import (
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// ErrURL stands for the parsers' own errors, which quote the URL with its password.
var ErrURL = errors.New("the driver does not accept this URL; check its port and parameters, and percent-encode its password")

// Parse reads a URL such as mysql://user:password@host:3306/database, with the parameters of the
// driver. utc says that the session's time zone is UTC, as it is unless the URL sets another.
func Parse(rawURL string) (_ *mysql.Config, utc bool, _ error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, false, ErrURL
	}
	params, utc, err := parameters(u.RawQuery)
	if err != nil {
		return nil, false, err
	}
	config, err := mysql.ParseDSN("tcp(" + u.Host + ")/?" + params)
	if err != nil {
		return nil, false, ErrURL
	}
	if config.DBName = strings.TrimPrefix(u.Path, "/"); config.DBName == "" || u.Host == "" {
		return nil, false, errors.New("must name a host and a database, as in mysql://user:password@host:3306/database")
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	// Whatever the URL says, arguments are bound by the server, and times come as text,
	// which also holds a zero date.
	config.InterpolateParams, config.MultiStatements, config.ParseTime = false, false, false
	config.Logger = &mysql.NopLogger{}
	return config, utc, nil
}

var (
	// dsnEscaper escapes only what the driver would misread. It decodes no name, and only
	// some values, so it would take the rest of a URL's escapes literally.
	dsnEscaper = strings.NewReplacer("%", "%25", "&", "%26", "+", "%2B", "/", "%2F")
	// timeZoneName matches each way to name the session's time zone.
	timeZoneName = regexp.MustCompile(`(?i)^(@@(session\.|local\.)?)?time_zone$`)
)

// parameters rewrites a URL's query for the driver, and sets the time zone to UTC unless
// the query sets it. It keeps the order, in which the server sets variables that affect each other.
func parameters(query string) (params string, utc bool, err error) {
	var pairs []string
	utc = true
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		name, value, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		if nameErr != nil || valueErr != nil || name == "strict" { // the driver panics at strict
			return "", false, ErrURL
		}
		utc = utc && !timeZoneName.MatchString(name)
		pairs = append(pairs, dsnEscaper.Replace(name)+"="+dsnEscaper.Replace(value))
	}
	if utc {
		pairs = append(pairs, "time_zone="+dsnEscaper.Replace("'+00:00'"))
	}
	return strings.Join(pairs, "&"), utc, nil
}
