package checker

import "github.com/levee/levee"

// withTags moves the story to a key that has tags.
func (s *story) withTags() {
	s.at.cache.tags, s.at.cache.keys, s.at.key = true, 10, 1
	s.versions = map[cell][]version{s.at: {{exists: true}}}
}

// builtOn moves the story to a cache that is built on its present one. It returns a load of
// that by process 2, which gets the value of inner from the local tier. Each write so far is
// followed by one of the outer cache.
func (s *story) builtOn(inner *load, start int) *load {
	input := *s.read(2, start, inner, nil)
	outer := *s.at.cache
	outer.name, outer.builtOn = "outer", s.at.cache
	s.at.cache = &outer
	s.versions[s.at] = []version{{exists: true}}
	for _, w := range s.writes {
		end := int(w.end / ms)
		s.write(w.process, end, end+1).inner = w
	}
	l := s.load(2, start+2, start+3)
	l.entered, l.input, l.saw = input.start, &input, inner.saw
	return l
}

// These are about tags, caches built on caches, and the options of a read.
var builtStories = []tale{
	{"a copy outlives its tag", heardWrite, func(s *story) func() {
		s.withTags()
		l := s.load(2, 10, 11)
		w := s.write(1, 20, 21)
		w.tag = s.at.tags(0, true)[1]
		s.barrier(30, 0)
		s.read(2, 40, l, nil)
		return func() { w.tag = s.at.tags(1, true)[0] }
	}},
	{"a fill rests on a copy whose write is yet to be heard", currentInput, func(s *story) func() {
		inner := s.load(2, 10, 11)
		s.write(1, 20, 21)
		r := s.read(2, 40, s.builtOn(inner, 30), nil)
		r.source = levee.FromRedis
		return func() { r.source = levee.FromLocal }
	}},
	{"a built value outlives both writes", staleFill, func(s *story) func() {
		inner := s.load(2, 10, 11)
		w := s.write(1, 20, 21)
		l := s.builtOn(inner, 30)
		s.barrier(40, 0)
		s.read(2, 50, l, nil)
		return func() { w.err = levee.ErrDeferred }
	}},
	{"a value built on a stale copy passes for fresh", staleInput, func(s *story) func() {
		l := s.builtOn(s.load(2, 10, 11), 30)
		l.input.stale = true
		r := s.read(2, 33, l, nil)
		r.source = levee.FromOrigin
		return func() { r.stale = true }
	}},
	{"a value built on a Fallback is kept", staleInput, func(s *story) func() {
		l := s.builtOn(s.load(2, 10, 11), 30)
		l.input.source = levee.FromFallback
		r := s.read(2, 33, l, nil)
		r.stale = true
		return func() { r.source = levee.FromOrigin }
	}},
	{"SkipLocal misses a write that Redis has", skippedLocal, func(s *story) func() {
		l := s.load(2, 10, 11)
		w := s.write(1, 20, 21)
		s.read(2, 30, l, nil).options.SkipLocal = true
		return func() { w.err = levee.ErrDeferred }
	}},
	{"NoStale gets a stale copy", neverStale, func(s *story) func() {
		r := s.read(2, 30, s.load(2, 10, 11), nil)
		r.stale, r.options.NoStale = true, true
		return func() { r.stale = false }
	}},
	{"MaxAge gets an older value", maxAge, func(s *story) func() {
		r := s.read(2, 300, s.load(2, 10, 11), nil)
		r.options.MaxAge = 100 * ms
		return func() { r.options.MaxAge = 300 * ms }
	}},
	{"a process does not wait for the lease on a key with tags", oneLoad, func(s *story) func() {
		s.withTags()
		s.load(1, 10, 11)
		second := s.load(1, 12, 50)
		s.load(2, 20, 50).asked = 10 * ms
		s.barrier(60, 0)
		return func() {
			second.end = 13 * ms
			s.load(1, 21, 50)
		}
	}},
}
