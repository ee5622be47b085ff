package journal

import (
	"slices"
	"sync"

	"github.com/levee/levee/internal/clock"
)

// maxRemembered is how many bytes of entries a process keeps after it has applied them.
const maxRemembered = 1 << 20

// A memory is the latest entries that a process has heard, for when Redis loses them.
// It keeps them as the text that they came in, which costs a write next to nothing.
type memory struct {
	mu    sync.Mutex
	texts []heardText // oldest first
	bytes int
}

type heardText struct {
	text string
	at   clock.Instant
}

func (m *memory) add(text string) {
	if text == "" {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.texts, m.bytes = append(m.texts, heardText{text, clock.Now()}), m.bytes+len(text)
	for m.bytes-len(m.texts[0].text) >= maxRemembered {
		m.bytes -= len(m.texts[0].text)
		m.texts[0], m.texts = heardText{}, m.texts[1:]
	}
}

// Heard passes to visit the entries that this process has heard since the given time, as far
// as it remembers them. Each comes with its time on its server's clock, and some come twice.
func (s *Set) Heard(since clock.Instant, visit func(Entry, clock.Stamp)) {
	s.memory.mu.Lock()
	texts := slices.Clone(s.memory.texts)
	s.memory.mu.Unlock()
	for _, heard := range texts {
		if since <= heard.at {
			for _, e := range parseEntries(heard.text) {
				visit(e.Entry, clock.Stamp(e.stamp))
			}
		}
	}
}
