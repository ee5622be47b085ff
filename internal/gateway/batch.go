package gateway

// This file answers a read of several keys.

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/levee/levee"
)

const (
	// maxBatch is the most keys in one read.
	maxBatch = 100
	// waveBytes is the most values that a batch holds while it waits for its client. A batch
	// with more is read and written in several waves.
	waveBytes = maxValueBytes
)

// A batch puts each key that was asked for, as it was spelled, in exactly one of three fields:
// values, not_found and failed. Values are written as they come, and the other two at the end.
type batch struct {
	g       *gateway
	c       *cache
	r       *http.Request
	reading reading

	unread   []string // in order
	notFound []string
	failed   map[string]refusal
}

type answered struct {
	spelling string
	value
}

func (g *gateway) readBatch(w http.ResponseWriter, r *http.Request, c *cache, how reading) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	keys := query["key"]
	if err != nil || len(query) != 1 || len(keys) == 0 || len(keys) > maxBatch || !utf8.ValidString(strings.Join(keys, " ")) {
		badRequest(fmt.Sprintf("give 1 to %d keys in percent-encoded UTF-8, as ?key=a&key=b", maxBatch)).write(w)
		return
	}
	slices.Sort(keys)
	b := &batch{g: g, c: c, r: r, reading: how, unread: slices.Compact(keys), notFound: []string{}, failed: map[string]refusal{}}

	var wave []answered
	for len(wave) == 0 && len(b.unread) > 0 { // the status is not known before there is a value
		wave = b.nextWave()
	}
	if failure, ok := b.onlyFailure(); ok && len(wave) == 0 { // so that what watches statuses sees an outage
		failure.write(w)
		return
	}
	beginJSON(w)
	if len(b.unread) == 0 && len(b.failed) == 0 {
		digest := xxh3.New()
		_ = b.write(digest, wave) // a hash takes anything
		if notModified(w, r, etagOf(digest.Sum128())) {
			return
		}
	}
	_ = b.write(w, wave) // an error means that the client has gone
}

// nextWave reads as many keys as should fit in waveBytes, going by the cache's recent values.
// If they are larger than that, it lets go of those that do not fit, and reads them again later.
func (b *batch) nextWave() (wave []answered) {
	n := min(len(b.unread), max(waveBytes/max(int(b.c.largestValue.Load()), 1), 1))
	texts := make([]string, n)
	for i, spelling := range b.unread[:n] {
		texts[i] = b.c.config.key.named(spelling)
	}
	values, err := b.reading.GetMany(b.reading.ctx, texts)
	partial, _ := errors.AsType[*levee.BatchError[string]](err)

	largest, held := 0, 0
	for _, v := range values {
		largest = max(largest, len(v.body))
	}
	// The estimate falls slowly, as one batch of small values says little of the next.
	b.c.largestValue.Store(max(int64(largest), b.c.largestValue.Load()*7/8))

	for _, text := range texts {
		v, found := values[text]
		if held += len(v.body); held > waveBytes && len(wave) > 0 {
			break
		}
		spelling, failure := b.unread[0], err
		if b.unread = b.unread[1:]; partial != nil {
			failure = partial.Failed[text]
		}
		switch {
		case found:
			wave = append(wave, answered{spelling, v})
		case failure != nil:
			b.failed[spelling] = b.g.refusalFor(b.r, b.c, failure)
		case !b.c.config.key.valid(text):
			b.failed[spelling] = invalidKey
		case b.c.config.emptyOK:
			wave = append(wave, answered{spelling, emptyList})
		default:
			b.notFound = append(b.notFound, spelling)
		}
	}
	return wave
}

// onlyFailure returns the error of a valid key, if no key is known to be absent.
func (b *batch) onlyFailure() (refusal, bool) {
	for _, spelling := range slices.Sorted(maps.Keys(b.failed)) {
		if f := b.failed[spelling]; f != invalidKey {
			return f, len(b.notFound) == 0
		}
	}
	return refusal{}, false
}

// write writes the answer, beginning with the given wave, and reads the keys that are left.
func (b *batch) write(w io.Writer, wave []answered) error {
	out := bufio.NewWriter(w) // it keeps its first error, and passes large values on without a copy
	_, _ = out.WriteString(`{"values":{`)
	for separator := ""; ; wave = b.nextWave() {
		for i, a := range wave {
			name, _ := json.Marshal(a.spelling)
			fmt.Fprintf(out, "%s%s:", separator, name)
			if _, err := out.Write(bytes.TrimSuffix(a.body, []byte("\n"))); err != nil {
				return err
			}
			if separator = ","; len(b.unread) > 0 {
				wave[i] = answered{} // the caller still has the first wave
			}
		}
		if len(b.unread) == 0 {
			break
		}
	}
	notFound, _ := json.Marshal(b.notFound)
	failed, _ := json.Marshal(b.failed)
	fmt.Fprintf(out, `},"not_found":%s,"failed":%s}`+"\n", notFound, failed)
	return out.Flush()
}
