// Package slot says which of a Redis Cluster's slots a key belongs to.
package slot

import "strings"

// Count is the number of slots.
const Count = 16384

// Of returns the key's slot, which is the CRC-16/XMODEM of its hash tag, or of the
// whole key if it has no tag. go-redis has the same function, but does not export it.
func Of(key string) int {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		key = tag
	}
	var crc uint16
	for i := range len(key) {
		crc = crc<<8 ^ crcOfByte[byte(crc>>8)^key[i]]
	}
	return int(crc % Count)
}

var crcOfByte = func() (table [256]uint16) {
	for b := range table {
		crc := uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
		table[b] = crc
	}
	return table
}()
