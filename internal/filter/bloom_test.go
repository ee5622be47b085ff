package filter

import (
	"fmt"
	"testing"
)

func TestRateIsWhatItWasSizedForAndIsEstimatedWell(t *testing.T) {
	const keys, probes = 20_000, 200_000
	for _, rate := range []float64{0.5, 0.01, 0.001} {
		b, err := sizedFor(keys, rate)
		if err != nil {
			t.Fatal(err)
		}
		for i := range keys {
			b.add(digestOf(fmt.Sprint("u", i)))
		}
		through := 0.0
		for i := range probes {
			if b.has(digestOf(fmt.Sprint("u", keys+i))) {
				through++
			}
		}
		for what, got := range map[string]float64{"measured": through / probes, "estimated": b.falsePositiveRate()} {
			if got < rate/1.25 || got > rate*1.25 {
				t.Errorf("sized for %v, %s %v", rate, what, got)
			}
		}
	}
}

func TestChunksCarryEveryBit(t *testing.T) {
	from, to := newBloom(64*100, 3), newBloom(64*100, 3)
	for i := range 500 {
		from.add(digestOf(fmt.Sprint(i)))
	}
	for offset := 0; offset < from.bytes(); offset += 56 {
		to.setChunk(offset, from.chunk(offset, 56))
	}
	for i := range 500 {
		if !to.has(digestOf(fmt.Sprint(i))) {
			t.Fatalf("key %d is lost", i)
		}
	}
	if to.fill() != from.fill() {
		t.Errorf("the fill went from %v to %v", from.fill(), to.fill())
	}
}

func TestFilterTooLargeForRedisIsRefused(t *testing.T) {
	if _, err := sizedFor(300_000_000, 0.001); err == nil {
		t.Error("no error")
	}
}
