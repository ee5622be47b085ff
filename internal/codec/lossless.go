package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// A LossError says that a value would not come back from its encoding as it went in.
type LossError struct {
	Size   int // of the encoding
	reason string
}

func (e *LossError) Error() string {
	return e.reason + "; set Config.Codec to one that keeps it, or to levee.JSON to accept the change"
}

// losslessJSON decodes what it has encoded, and compares. That would cost every load as much
// again, so it does so only for the values that are at risk.
type losslessJSON[V any] struct {
	JSON[V]
	atRisk risk
}

func (c losslessJSON[V]) Marshal(v V) ([]byte, error) {
	data, err := json.Marshal(&v)
	if err != nil {
		return nil, err
	}
	return checked(reflect.ValueOf(&v).Elem(), data, c.atRisk)
}

// checked takes a value and its JSON, and returns JSON that gives the value back.
func checked(value reflect.Value, data []byte, atRisk risk) ([]byte, error) {
	if !hasReplacement(data) && (atRisk == nil || !atRisk(value)) {
		return data, nil
	}
	spellings := map[string]string{}
	lost := roundTrip(value, data, spellings)
	if lost == "" && len(spellings) > 0 {
		data = respell(data, spellings)
		lost = roundTrip(value, data, nil)
	}
	if lost != "" {
		return nil, &LossError{Size: len(data), reason: lost}
	}
	return data, nil
}

// hasReplacement reports whether data has U+FFFD, which encoding/json writes in place of each
// byte that is not UTF-8. Looking for it spares a walk over every string of every value.
func hasReplacement(data []byte) bool {
	return bytes.Contains(data, []byte(`\ufffd`)) || bytes.Contains(data, []byte("\ufffd"))
}

// roundTrip says how data fails to give back value, if it does. See comparison for spellings.
func roundTrip(value reflect.Value, data []byte, spellings map[string]string) (lost string) {
	back := reflect.New(value.Type())
	if err := json.Unmarshal(data, back.Interface()); err != nil {
		return fmt.Sprintf("%s cannot be decoded from its own JSON (%v)", value.Type(), err)
	}
	c := comparison{spellings: spellings}
	if path, differs := c.difference(value, back.Elem()); differs {
		return fmt.Sprintf("JSON would change %s%s", value.Type(), path)
	}
	return ""
}

// respell puts back the spaces that encoding/json has taken out of each json.RawMessage, and the
// characters that it has escaped. A database's JSON has such spaces as a rule, so without this no
// row with a JSON column could be shared. The same text may occur elsewhere, so check the result.
func respell(data []byte, spellings map[string]string) []byte {
	var pairs []string
	for written, original := range spellings {
		pairs = append(pairs, written, original)
	}
	return []byte(strings.NewReplacer(pairs...).Replace(string(data)))
}
