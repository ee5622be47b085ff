package codec

import (
	"reflect"
	"testing"
	"time"
)

type nest []nest

func TestEachChangeOfATypeChangesItsShape(t *testing.T) {
	owners := map[string]any{}
	for _, v := range []any{
		0, int64(0), time.Duration(0), "", colour(0), time.Time{}, unixSeconds{}, []int{}, [1]int{}, [2]int{}, new(int), nest{}, chain{}, tree{},
		map[int]string{}, map[string]int{}, map[string]string{},
		struct{ ID int }{}, struct{ Id int }{}, struct{ id int }{}, struct{ ID string }{}, struct{ ID, N int }{}, struct{ N, ID int }{},
		struct {
			ID int `json:"id"`
		}{},
		struct{ Base }{}, struct{ Base Base }{}, struct{ Base Note }{}, struct{ A, B Base }{}, []map[int]*Base{}, []map[int]*Note{},
	} {
		shape := Shape(reflect.TypeOf(v))
		if other, taken := owners[shape]; taken {
			t.Errorf("%T and %T have one shape", v, other)
		}
		owners[shape] = v
	}
}

func TestNameOfAPlainStructIsNoPartOfItsShape(t *testing.T) {
	type renamed struct{ ID int }
	if Shape(reflect.TypeFor[renamed]()) != Shape(reflect.TypeFor[Base]()) {
		t.Error("the shapes differ")
	}
}

// A new digest would make every cache that uses one start cold.
func TestShapeIsStable(t *testing.T) {
	if got, want := Shape(reflect.TypeFor[map[string][]struct {
		Chain chain `json:"chain"`
		Level *level
		Hash  [4]byte
	}]()), "9f8dec261bf14bf9"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
