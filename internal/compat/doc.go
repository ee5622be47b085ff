// Package compat tests that this tree and the released one can share a Redis, as
// their processes do during a deploy.
//
// It is all tests. They build the program in testdata/service against each tree, and
// run every scenario twice, so that each build plays each part. They need git, and a
// clone whose history has the released commit.
package compat
