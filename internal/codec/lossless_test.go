package codec

import (
	"encoding/json"
	"errors"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	noon = time.Date(2024, time.June, 1, 12, 0, 0, 1, time.UTC)
	// Berlin's offset was 53 minutes and 28 seconds until 1893.
	longAgo = time.Date(1880, time.June, 1, 12, 0, 0, 0, time.FixedZone("LMT", 3208))
)

type stamped struct {
	time.Time
	Price int
}

// A public leaves its ID out of its JSON, as a type for an API's responses may.
type public struct {
	ID   int
	Name string
}

func (p public) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"Name": p.Name})
}

// An entity is equal to any other with its id.
type entity struct {
	id      int
	changed time.Time
}

func (e entity) Cmp(other entity) int             { return e.id - other.id }
func (e entity) Equal(other entity) bool          { return e.id == other.id }
func (e entity) MarshalJSON() ([]byte, error)     { return json.Marshal(e.id) }
func (e *entity) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &e.id) }

type unixSeconds time.Time

func (u unixSeconds) MarshalJSON() ([]byte, error) { return json.Marshal(time.Time(u).Unix()) }

func (u *unixSeconds) UnmarshalJSON(data []byte) error {
	seconds, err := strconv.ParseInt(string(data), 10, 64)
	*u = unixSeconds(time.Unix(seconds, 0))
	return err
}

// A Decimal is units tenths if tenths is set, and is written in its shortest form.
type Decimal struct {
	units  int
	tenths bool
}

func (d Decimal) scaled() int {
	if d.tenths {
		return d.units
	}
	return 10 * d.units
}
func (d Decimal) Cmp(other Decimal) int            { return d.scaled() - other.scaled() }
func (d Decimal) MarshalJSON() ([]byte, error)     { return json.Marshal(d.scaled() / 10) }
func (d *Decimal) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &d.units) }

// A document keeps its numbers in an interface.
type document struct{ body any }

func (d document) MarshalJSON() ([]byte, error)     { return json.Marshal(d.body) }
func (d *document) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &d.body) }

// A guarded may be changed by anyone who holds its lock.
type guarded struct {
	mu     sync.Mutex
	counts map[string]int
}

func (g *guarded) MarshalJSON() ([]byte, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return json.Marshal(g.counts)
}

func (g *guarded) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &g.counts) }

type column []byte

func (c column) MarshalJSON() ([]byte, error)     { return json.RawMessage(c).MarshalJSON() }
func (c *column) UnmarshalJSON(data []byte) error { return (*json.RawMessage)(c).UnmarshalJSON(data) }

type Marker struct{ ID struct{} }

type colour int

func (c colour) MarshalText() ([]byte, error) { return []byte("red"), nil }

// A nullable is written as null unless it is valid.
type nullable struct {
	n     int
	valid bool
}

func (n nullable) MarshalJSON() ([]byte, error) {
	if !n.valid {
		return []byte("null"), nil
	}
	return json.Marshal(n.n)
}

func (n *nullable) UnmarshalJSON(data []byte) error {
	n.valid = string(data) != "null"
	return json.Unmarshal(data, &n.n)
}

// A level has its methods on its pointer.
type level int

func (l *level) MarshalJSON() ([]byte, error) { return json.Marshal(*(*int)(l) + 10) }

func (l *level) UnmarshalJSON(data []byte) error {
	n, err := strconv.Atoi(string(data))
	*l = level(n - 10)
	return err
}

type lowered string

func (l *lowered) UnmarshalText(text []byte) error {
	*l = lowered(strings.ToLower(string(text)))
	return nil
}

type optional struct {
	Value int
	Set   bool
}

func (o optional) IsZero() bool { return !o.Set }

// A tree has pointers to its parents, which it puts back when it is decoded.
type tree struct {
	Children []*tree
	parent   *tree
}

func (t *tree) UnmarshalJSON(data []byte) error {
	type plain tree
	err := json.Unmarshal(data, (*plain)(t))
	for _, child := range t.Children {
		child.parent = t
	}
	return err
}

type chain struct {
	Next *chain
	At   time.Time
}

type Base struct{ ID int }

type Note struct {
	Text string `json:",omitempty"`
}

type Zoned struct{ netip.Addr }

type inner struct{ At time.Time }

func loses[V any](t *testing.T, v V, part string) {
	t.Helper()
	_, err := Lossless[V]().Marshal(v)
	if loss, ok := errors.AsType[*LossError](err); !ok || !strings.Contains(err.Error(), part) || loss.Size == 0 {
		t.Errorf("%T: got the error %v, want a loss of %s", v, err, part)
	}
}

func keeps[V any](t *testing.T, v V) V {
	t.Helper()
	c := Lossless[V]()
	data, err := c.Marshal(v)
	if err != nil {
		t.Errorf("%T: %v", v, err)
		return v
	}
	back, err := c.Unmarshal(data)
	if err != nil {
		t.Errorf("%T: %v", v, err)
	}
	return back
}

func TestValueThatJSONWouldChangeIsRefusedByItsField(t *testing.T) {
	t.Run("a field", func(t *testing.T) {
		loses(t, stamped{noon, 7}, "stamped.Price;")
		loses(t, []*public{{0, "a"}, {7, "b"}}, "public[].ID;")
		loses(t, entity{1, noon}, "entity.changed;")
		loses(t, struct {
			Base
			ID int
		}{Base{1}, 2}, ".Base.ID;")
		loses(t, struct {
			Name  string
			Title string `json:"Name"`
		}{"a", "b"}, ".Name;")
		loses(t, struct { // neither has its methods promoted, so both are written as structs without fields
			time.Time
			big.Int
		}{Time: noon}, "")
		loses(t, struct {
			Stock optional `json:",omitzero"`
		}{optional{Value: 3}}, ".Stock.Value;")
		loses(t, struct{ *Note }{new(Note)}, ".Note;")
		loses(t, struct{ Sizes *[]int }{new([]int)}, ".Sizes;")
		loses(t, struct{ Stock *nullable }{new(nullable)}, ".Stock;")
		loses(t, map[string]level{"a": 1}, "level[];")
		loses(t, struct {
			Base
			Marker
		}{Base: Base{1}}, ".Base.ID;")
		loses(t, struct{ Colour colour }{}, "cannot be decoded")
		loses(t, struct{ hidden int }{1}, ".hidden;")
	})
	t.Run("a byte", func(t *testing.T) {
		loses(t, struct{ Name string }{"caf\xe9"}, ".Name;")
		loses(t, map[string][]string{"a": {"", "\xff"}}, "string[][];")
		loses(t, struct{ Stock map[string]int }{map[string]int{"\xff": 1}}, ".Stock's keys;")
		loses(t, struct{ Code lowered }{"A"}, ".Code;")
		loses(t, map[lowered]int{"A": 1}, "'s keys;")
		loses(t, struct{ Body json.RawMessage }{json.RawMessage("{}\n")}, ".Body;")
		loses(t, struct {
			Name string
			Body json.RawMessage
		}{"[1,2]", json.RawMessage("[1, 2]")}, ".Name;")
	})
	t.Run("a digit", func(t *testing.T) {
		loses(t, document{int64(1<<53 + 1)}, "document.body;")
		loses(t, struct{ Price Decimal }{Decimal{15, true}}, ".Price;")
		loses(t, struct{ Ratio *big.Float }{new(big.Float).SetPrec(200).Quo(big.NewFloat(1), big.NewFloat(3))}, ".Ratio;")
		loses(t, struct{ Count json.Number }{}, ".Count;")
	})
	t.Run("an instant", func(t *testing.T) {
		loses(t, longAgo, "time.Time;")
		loses(t, map[int]*time.Time{1: &longAgo}, "Time[];")
		loses(t, struct{ inner }{inner{longAgo}}, ".inner.At;")
		loses(t, chain{Next: &chain{Next: &chain{At: longAgo}}}, "chain.Next.Next.At;")
		loses(t, struct{ At unixSeconds }{unixSeconds(noon)}, ".At;")
	})
}

func TestValueThatJSONMerelyNormalisesIsKept(t *testing.T) {
	keeps(t, stamped{Time: time.Now()}) // with a monotonic reading
	keeps(t, public{Name: "\ufffd is a character like any other, and so is \\ufffd"})
	keeps(t, struct {
		Named  time.Time
		Whole  unixSeconds
		Empty  []int       `json:",omitempty"`
		None   map[int]int `json:",omitempty"`
		Price  Decimal
		Count  *big.Int
		Zero   big.Int
		Share  *big.Rat
		IP     net.IP
		Addr   Zoned
		Absent json.RawMessage
		Body   document
	}{
		Named: noon.In(time.FixedZone("CEST", 7200)), Whole: unixSeconds(noon.Truncate(time.Second)), Empty: []int{}, None: map[int]int{},
		Price: Decimal{20, true}, Count: new(big.Int).Lsh(big.NewInt(1), 200), Share: big.NewRat(4, 2), IP: net.IP{10, 0, 0, 1},
		Addr: Zoned{netip.MustParseAddr("fe80::1%a")}, Body: document{map[string]any{"a": []any{1.5, "b", nil}}},
	})
	root := new(tree)
	root.Children = []*tree{{parent: root}, {parent: root}}
	keeps(t, root)
}

func TestValueWithALockIsRefusedUnread(t *testing.T) {
	shared := &guarded{counts: map[string]int{}}
	var writer sync.WaitGroup
	writer.Go(func() { // the race detector would see a read of the map
		shared.mu.Lock()
		defer shared.mu.Unlock()
		shared.counts["a"]++
	})
	loses(t, struct{ Views *guarded }{shared}, ".Views.mu, or may")
	writer.Wait()
}

func TestRawJSONKeepsItsSpelling(t *testing.T) {
	if got := keeps(t, []column{column(`{"a": "&"}`), nil}); string(got[0]) != `{"a": "&"}` {
		t.Errorf("got %s", got)
	}
	want := []json.RawMessage{[]byte(`{"a": [1, 2], "b": "<&>"}`), []byte(`{"a": [1, 2], "b": "<&>"}`), []byte("[\n\t3\n]"), []byte("4")}
	if got := keeps(t, want); !reflect.DeepEqual(got, want) {
		t.Errorf("got %s", got)
	}
}

type ordinary struct {
	Base
	SKU     string `json:"sku"`
	Cents   int64  `json:"cents,string"`
	Weight  float32
	Image   []byte
	Note    *string   `json:"note,omitempty"`
	Created time.Time `json:"created,omitzero"`
	Deleted *time.Time
	Stock   map[string]int
	Parts   []ordinary
}

var anOrdinary = ordinary{
	SKU: "café", Cents: 1 << 60, Weight: 0.1, Image: []byte{0xff}, Note: new("<b>"), Created: noon, Deleted: &noon,
	Parts: []ordinary{{Created: noon.In(time.FixedZone("IST", 19800))}},
}

type hosted struct {
	Item   ordinary
	Server netip.Addr
}

func TestPartThatEncodesItselfIsTriedAlone(t *testing.T) {
	if riskOf(reflect.TypeFor[hosted]())(reflect.ValueOf(&hosted{anOrdinary, netip.IPv6Loopback()}).Elem()) {
		t.Error("the whole value is taken to be at risk")
	}
}

func TestOrdinaryValueIsNotDecodedAgain(t *testing.T) {
	c := Lossless[ordinary]().(losslessJSON[ordinary])
	data, err := c.Marshal(anOrdinary)
	plain, _ := c.JSON.Marshal(anOrdinary)
	if err != nil || string(data) != string(plain) {
		t.Errorf("got %s, %v; want %s", data, err, plain)
	}
	if hasReplacement(data) || c.atRisk(reflect.ValueOf(&anOrdinary).Elem()) {
		t.Error("the value is taken to be at risk")
	}
}

func BenchmarkMarshal(b *testing.B) {
	b.Run("unchecked", marshals(JSON[ordinary]{}, anOrdinary))
	b.Run("ordinary", marshals(Lossless[ordinary](), anOrdinary))
	b.Run("one field encodes itself", marshals(Lossless[hosted](), hosted{anOrdinary, netip.IPv6Loopback()}))
	b.Run("decoded again", marshals(losslessJSON[ordinary]{atRisk: always}, anOrdinary))
}

func marshals[V any](c Codec[V], v V) func(*testing.B) {
	return func(b *testing.B) {
		for b.Loop() {
			if _, err := c.Marshal(v); err != nil {
				b.Fatal(err)
			}
		}
	}
}
