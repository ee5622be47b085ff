package compat

import "testing"

func usesTheOthersFilter(t *testing.T, a, b build) {
	f := newFleet(t)
	present, absent := f.db.insert("present", 200), newKeys("absent", 20)
	scanner := f.start(a, "-filter")
	// A scanner may use its filter before it has shared it. Only then is the scan counted.
	await(t, "the scan", func() uint64 { return scanner.stats().Cache.Filter.Scans }, 1)
	downloader := f.start(b, "-filter")

	f.expectRows(downloader.getMany(present...))
	f.expectRows(downloader.lookup(absent...))
	// The hash has no random seed, so these keys are never false positives. Their loads
	// are not counted, because the filter loads a refused key now and then.
	equal(t, "refused reads", downloader.stats().Cache.Filtered, uint64(len(absent)))
	downloader.awaitFills()

	// Each announces an insert to the other. Reading the new key too early would let the
	// filter find it, so the reader first waits for a later write, which arrives after it.
	var inserted []string
	for _, pair := range [][2]*process{{scanner, downloader}, {downloader, scanner}} {
		writer, reader := pair[0], pair[1]
		key, marker := "inserted by "+writer.name, present[0]
		reader.get(marker)
		reader.awaitFills()
		writer.invalidate(f.db.write(key))
		writer.invalidate(f.db.write(marker))
		reader.awaitRow(f.db.row(marker))
		f.expectRows(reader.lookup(key))
		inserted = append(inserted, key)
	}

	// A process that starts now missed those messages, and needs the bits in Redis.
	for _, late := range []build{a, b} {
		f.expectRows(f.start(late, "-filter").lookup(inserted...))
	}
	equal(t, "scans", f.db.count().scans, 1)
}
