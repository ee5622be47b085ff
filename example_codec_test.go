package levee_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"

	"github.com/levee/levee"
)

// protobuf is a Codec for any generated message.
type protobuf[M proto.Message] struct{}

func (protobuf[M]) Marshal(m M) ([]byte, error) { return proto.Marshal(m) }

func (protobuf[M]) Unmarshal(data []byte) (m M, err error) {
	m = m.ProtoReflect().New().Interface().(M) // a nil message still knows its type
	return m, proto.Unmarshal(data, m)
}

// A cache of protobuf messages, which are compressed in Redis.
func ExampleCodec() {
	codec := levee.Compressed(protobuf[*apipb.Method]{})
	methods, err := levee.New(levee.Config[string, *apipb.Method]{
		Name: "methods", TTL: time.Minute,
		Codec:   codec,
		Version: "protobuf", // so that no process with another codec reads these values
		Clone:   proto.CloneOf[*apipb.Method],
		Load: func(_ context.Context, name string) (*apipb.Method, error) {
			return &apipb.Method{Name: name, ResponseStreaming: true}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer methods.Close()

	method, err := methods.Get(context.Background(), "Watch")
	if err != nil {
		log.Fatal(err)
	}

	// With a Store, this is how the value reaches another process.
	data, err := codec.Marshal(method)
	if err != nil {
		log.Fatal(err)
	}
	method, err = codec.Unmarshal(data)
	fmt.Println(method.GetName(), method.GetResponseStreaming(), err)
	// Output: Watch true <nil>
}
