package main

import (
	"strconv"
	"strings"
)

// A decimal is a flag's whole number. The flag package's own would read 010 as eight.
type decimal int

// decimalFlag gives p its default, and returns it as a flag's value.
func decimalFlag(p *int, byDefault int) *decimal {
	*p = byDefault
	return (*decimal)(p)
}

func (d *decimal) Set(text string) error {
	n, err := strconv.Atoi(strings.ReplaceAll(text, "_", "")) // as in 100_000
	*d = decimal(n)
	return err
}

func (d *decimal) String() string { return strconv.Itoa(int(*d)) }
func (d *decimal) Type() string   { return "int" }
