package keys_test

import (
	"flag"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/levee/levee/internal/keys"
)

// TestMain fixes the seed, so that every run tries the same cases. -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

type pair struct{ A, B string }

type octet uint8

type binary struct {
	ID    [2]byte
	None  [0]byte
	Named [1]octet
	Draft bool
}

type mixed struct {
	Names pair
	Small int8
	Large uint64
	Addr  netip.Addr // IPv6 has colons in its text
}

// Strings are short and mostly separators, as those are the ones that could collide.
var (
	awkward = rapid.StringOfN(rapid.RuneFrom([]rune(`:\a`)), 0, 3, -1)
	pairs   = rapid.Custom(func(t *rapid.T) pair { return pair{awkward.Draw(t, "a"), awkward.Draw(t, "b")} })
	mixes   = rapid.Custom(func(t *rapid.T) mixed {
		return mixed{
			pairs.Draw(t, "names"), rapid.Int8().Draw(t, "small"), rapid.Uint64().Draw(t, "large"),
			netip.AddrFrom16(rapid.Make[[16]byte]().Draw(t, "addr")),
		}
	})
)

func codec[K comparable](t testing.TB) *keys.Codec[K] {
	t.Helper()
	c, err := keys.For[K]()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func roundTrips[K comparable](gen *rapid.Generator[K]) func(*testing.T) {
	return func(t *testing.T) {
		c := codec[K](t)
		rapid.Check(t, func(t *rapid.T) {
			key := gen.Draw(t, "key")
			text, err := c.Encode(key)
			if err != nil {
				t.Fatal(err)
			}
			if back, err := c.Decode(text); err != nil || back != key {
				t.Fatalf("%q decodes to %v, %v", text, back, err)
			}
		})
	}
}

func TestKeysComeBackFromTheirText(t *testing.T) {
	t.Run("string", roundTrips(rapid.StringN(-1, -1, keys.MaxLen)))
	t.Run("int", roundTrips(rapid.Int64()))
	t.Run("uint", roundTrips(rapid.Uint64()))
	t.Run("struct", roundTrips(mixes))
	t.Run("bool", roundTrips(rapid.Bool()))
	t.Run("byte array", roundTrips(rapid.Make[[16]byte]()))
	t.Run("struct of those", roundTrips(rapid.Make[binary]()))
}

func TestTwoKeysNeverShareAText(t *testing.T) {
	c := codec[pair](t)
	rapid.Check(t, func(t *rapid.T) {
		owners := map[string]pair{}
		for _, key := range rapid.SliceOfN(pairs, 50, 50).Draw(t, "keys") {
			text, err := c.Encode(key)
			if other, taken := owners[text]; err != nil || taken && other != key {
				t.Fatalf("%q and %q are both %q, %v", key, other, text, err)
			}
			owners[text] = key
		}
	})
}

// Processes of different releases must agree on the text.
func TestTextIsStable(t *testing.T) {
	const want = `a\:b:c\\:-1:2:\:\:1`
	got, err := codec[mixed](t).Encode(mixed{pair{"a:b", `c\`}, -1, 2, netip.IPv6Loopback()})
	if got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

type yesOrNo bool

func (y yesOrNo) MarshalText() ([]byte, error) {
	return []byte(map[yesOrNo]string{true: "yes", false: "no"}[y]), nil
}

func (y *yesOrNo) UnmarshalText(text []byte) error {
	*y = string(text) == "yes"
	return nil
}

func TestTextOfBoolsAndByteArraysIsStable(t *testing.T) {
	c, key := codec[binary](t), binary{ID: [2]byte{':', 0xfe}, Named: [1]octet{1}, Draft: true}
	if got, err := c.Encode(key); got != "3afe::01:true" {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := codec[yesOrNo](t).Encode(true); got != "yes" {
		t.Errorf("a type with MarshalText has the text %q, %v", got, err)
	}
	for _, text := range []string{"3a::01:true", "3afe00::01:true", "3afg::01:true", "3afe::01:maybe"} {
		if key, err := c.Decode(text); err == nil {
			t.Errorf("%q decodes to %v", text, key)
		}
	}
	buf := make([]byte, 0, 64)
	if n := testing.AllocsPerRun(10, func() { _, _ = c.Append(buf, key) }); n != 0 {
		t.Errorf("Append allocates %v times", n)
	}
}

func TestLimitIsOnTheEscapedText(t *testing.T) {
	if _, err := codec[string](t).Encode(strings.Repeat(":", keys.MaxLen)); err != nil {
		t.Errorf("a key at the limit: %v", err)
	}
	if _, err := codec[string](t).Encode(strings.Repeat(":", keys.MaxLen+1)); err == nil {
		t.Error("a key past the limit is accepted")
	}
	if _, err := codec[pair](t).Encode(pair{A: strings.Repeat(":", keys.MaxLen/2)}); err == nil {
		t.Error("a key that escaping takes past the limit is accepted")
	}
}

func TestKeyThatWouldNotComeBackEqualIsRefused(t *testing.T) {
	c, noon := codec[time.Time](t), time.Date(2024, time.June, 1, 12, 0, 0, 0, time.UTC)
	if _, err := c.Encode(noon); err != nil {
		t.Errorf("a time in UTC: %v", err)
	}
	if text, err := c.Encode(noon.In(time.FixedZone("east", 3600))); err == nil {
		t.Errorf("a time in a named zone is accepted as %q", text)
	}
}

func TestUnfitTypeIsRefusedByItsField(t *testing.T) {
	if _, err := keys.For[struct{ Weight float64 }](); err == nil || !strings.Contains(err.Error(), ".Weight is not") {
		t.Errorf("a float: %v", err)
	}
	if _, err := keys.For[struct{ id int }](); err == nil || !strings.Contains(err.Error(), ".id is not exported") {
		t.Errorf("an unexported field: %v", err)
	}
}

// Texts arrive in messages from Redis, where anybody may publish.
func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"", `\`, "::::", `a\:b:c\\:-1:2:\:\:1`, "a:b:+1:02:127.0.0.1", "a:b:128:0:"} {
		f.Add(seed)
	}
	c := codec[mixed](f)
	f.Fuzz(func(t *testing.T, text string) {
		key, err := c.Decode(text)
		if err != nil || len(text) > keys.MaxLen/2 { // escaping may double it
			return
		}
		again, err := c.Encode(key)
		if err != nil {
			t.Fatalf("%v has no text: %v", key, err)
		}
		if back, err := c.Decode(again); err != nil || back != key {
			t.Fatalf("%v came back as %v, %v", key, back, err)
		}
	})
}
