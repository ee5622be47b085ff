package gateway

// This file shares the values of the headers that tell the time, which a hit would otherwise format.

import (
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

type datedHeader struct {
	second int64
	value  []string
}

var latestDate atomic.Pointer[datedHeader]

// dateHeader returns the Date that net/http would write at now.
func dateHeader(now time.Time) []string {
	d := latestDate.Load()
	if d == nil || d.second != now.Unix() {
		d = &datedHeader{now.Unix(), []string{now.UTC().Format(http.TimeFormat)}}
		latestDate.Store(d)
	}
	return d.value
}

// ages holds the Age of each second of the first hour.
var ages = func() (all [3600]string) {
	for seconds := range all {
		all[seconds] = strconv.Itoa(seconds)
	}
	return all
}()

func ageHeader(age time.Duration) []string {
	seconds := int(age / time.Second)
	if seconds >= 0 && seconds < len(ages) {
		return ages[seconds : seconds+1 : seconds+1]
	}
	return []string{strconv.Itoa(seconds)}
}
