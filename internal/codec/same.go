package codec

// This file tells whether two values are the same to a cache's readers.

import (
	"bytes"
	"errors"
	"reflect"

	"github.com/levee/levee/internal/guard"
)

var errUnsteady = errors.New("the codec changes the value each time that it decodes it")

// Same reports whether a and b differ in nothing that c keeps. Either may have been through c
// already. With a nil c, it compares the values as they are. An error means that it cannot tell.
func Same[V any](c Codec[V], a, b V) (bool, error) {
	return guard.Call("the Codec", func() (bool, error) {
		if c == nil {
			return equal(comparison{}, a, b), nil
		}
		same, err := sameEncoded(c, a, b)
		if _, lossy := errors.AsType[*LossError](err); lossy { // such a value is cached only as it was loaded
			return equal(comparison{}, a, b), nil
		}
		return same, err
	})
}

func sameEncoded[V any](c Codec[V], a, b V) (bool, error) {
	dataA, errA := c.Marshal(a)
	dataB, errB := c.Marshal(b)
	if err := errors.Join(errA, errB); err != nil || bytes.Equal(dataA, dataB) {
		return err == nil, err
	}

	// One value can have many encodings, as when a map is written in any order.
	if same, err := sameDecoded(c, dataA, dataB); same || err != nil {
		return same, err
	}

	// One of them may have been through the codec once more than the other. The difference
	// counts only if that alone would have made none.
	decoded, err := c.Unmarshal(bytes.Clone(dataB))
	if err != nil {
		return false, err
	}
	again, err := c.Marshal(decoded)
	if err != nil {
		return false, err
	}
	steady, err := sameDecoded(c, dataB, again)
	if err == nil && !steady {
		err = errUnsteady
	}
	return false, err
}

// sameDecoded decodes copies of its bytes, as a codec may change those that it is given.
func sameDecoded[V any](c Codec[V], dataA, dataB []byte) (bool, error) {
	a, errA := c.Unmarshal(bytes.Clone(dataA))
	b, errB := c.Unmarshal(bytes.Clone(dataB))
	err := errors.Join(errA, errB)
	return err == nil && equal(comparison{private: true}, a, b), err
}

func equal[V any](c comparison, a, b V) bool {
	_, differs := c.difference(reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem())
	return !differs
}
