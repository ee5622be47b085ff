package measure

import (
	"bytes"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/levee/levee/bench/internal/work"
)

// A tellingKey tells its watch when levee decodes it, which a cache does on hearing
// of a write, just before it drops its copy. The public API has no other such hook.
// Its text is that of the work.Key with the same id.
type tellingKey struct{ id int64 }

func (k tellingKey) MarshalText() ([]byte, error) { return []byte(work.NewKey(k.id).Text), nil }

// UnmarshalText takes no lock and allocates nothing, since a fleet under load calls
// it 400,000 times a second on the cores that are being measured.
func (k *tellingKey) UnmarshalText(text []byte) (err error) {
	if k.id, err = strconv.ParseInt(string(bytes.TrimPrefix(text, []byte(work.KeyPrefix))), 10, 64); err != nil {
		return err
	}
	if list := watches.list.Load(); list != nil {
		for _, w := range *list {
			if i := k.id - w.first; i >= 0 && i < w.count {
				w.decoded(int(i))
			}
		}
	}
	return nil
}

type keyWatch struct {
	first, count int64
	decoded      func(i int)
}

// watches is global because UnmarshalText is given nothing but the text.
var watches struct {
	mu   sync.Mutex
	list atomic.Pointer[[]*keyWatch] // replaced under mu
}

// watch calls decoded(i) each time that any cache decodes keys[i], until stop is
// called. The keys must come from one call of newKeys.
func watch(keys []work.Key, decoded func(i int)) (stop func()) {
	w := &keyWatch{keys[0].ID, int64(len(keys)), decoded}
	editWatches(func(list []*keyWatch) []*keyWatch { return append(list, w) })
	return func() {
		editWatches(func(list []*keyWatch) []*keyWatch {
			return slices.DeleteFunc(list, func(other *keyWatch) bool { return other == w })
		})
	}
}

func editWatches(edit func([]*keyWatch) []*keyWatch) {
	watches.mu.Lock()
	defer watches.mu.Unlock()
	var list []*keyWatch
	if old := watches.list.Load(); old != nil {
		list = slices.Clone(*old)
	}
	list = edit(list)
	watches.list.Store(&list)
}
