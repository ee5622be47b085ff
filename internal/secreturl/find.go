package secreturl

import (
	"net/url"
	"regexp"
	"strings"
)

var (
	// passwordParameter matches the start of a password among a URL's parameters, or in a
	// DSN such as "host=db password=x" or "Server=db;Pwd=x". It also matches the end of a
	// longer name, such as sentinel_password.
	passwordParameter = regexp.MustCompile(`(?i)(?:pass(?:word|wd|phrase)?|pwd?|secret|token|auth)\s*=\s*`)

	// usualParameter matches a parameter whose name is too well known to be a piece of a password.
	usualParameter = regexp.MustCompile(`[?&](?:addr|db|dbname|host|port|tls|tls_[a-z]+_file|skip_verify|ssl[a-z]+|\w*(?:user|name|timeout))=[^&]*`)

	plainCredentials = regexp.MustCompile(`(?i)://[^/@]*:.*@|(?:redis|unix|sql|mariadb|postgres)[a-z+]*://.*@|:.*@(?:tcp|unix)\(`)

	word = regexp.MustCompile(`[\pL\pN]+`)
)

// HasPassword reports whether text is plainly a URL or a DSN with a password. It is for
// text that is usually something else: unlike Hide, it does not suspect user:bob@example.com.
func HasPassword(text string) bool {
	return plainCredentials.MatchString(text) || strings.ContainsAny(text, "?&; ") && passwordParameter.MatchString(text)
}

// A secret is a part of an input that may be a password. Special characters may not
// have been encoded, so it is as long as the password could possibly be.
type secret struct {
	user  string // comes before lead, and is hidden wherever it does
	lead  string // comes right before the value, and so marks it in other text
	value string
}

// secretsIn applies the one rule for what may be a password: the user information up
// to the last @, and all that follows the name of a password parameter.
func secretsIn(input string) (secrets []secret) {
	if s, ok := userinfoIn(input); ok {
		secrets = append(secrets, s)
	}
	for _, at := range passwordParameter.FindAllStringIndex(input, -1) {
		secrets = append(secrets, secret{lead: input[at[0]:at[1]], value: input[at[1]:]})
	}
	return secrets
}

func userinfoIn(input string) (_ secret, ok bool) {
	end := strings.LastIndexByte(input, '@')
	if end < 0 {
		return secret{}, false
	}
	userinfo := input[:end]
	colon := strings.IndexByte(userinfo, ':')
	isURL := colon >= 0 && strings.HasPrefix(userinfo[colon:], "://")
	if isURL {
		userinfo = userinfo[colon+len("://"):]
	}
	if user, password, found := strings.Cut(userinfo, ":"); found {
		return secret{user: user, lead: ":", value: password}, true
	}
	// Some clients take a lone name in a URL for the password.
	return secret{lead: "://", value: userinfo}, isURL
}

// looseWords returns the words of a password that a driver may take for something else,
// and so quote with nothing around them that marks them as a password.
//
// A password in its proper place has none. Drivers do not quote it, and to strike out
// one such as "postgres" wherever it occurs would only give it away.
func looseWords(input string) []string {
	if Check(input) != nil {
		return nil // it gets to no driver
	}
	input = usualParameter.ReplaceAllStringFunc(input, func(parameter string) string {
		if passwordParameter.MatchString(parameter) {
			return parameter
		}
		return parameter[:1]
	})
	var loose string
	// A parameter's password may run on past an &, and a MySQL server is sent it as a setting.
	if at := passwordParameter.FindStringIndex(input); at != nil {
		input, loose = input[:at[0]], input[at[1]:]
	}
	// An @ in the value of an unusual parameter may be the end of a password after all.
	if s, ok := userinfoIn(input); ok && strings.ContainsAny(s.value, "/?#") {
		loose += " " + s.value
	}
	if decoded, err := url.PathUnescape(loose); err == nil {
		loose += " " + decoded
	}
	return word.FindAllString(loose, -1)
}
