package scratch

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

const loopback = "127.0.0.1"

// Ports come from below the range that systems give to outgoing connections, so
// that none of those takes the port of a killed server before its restart. A
// Redis Cluster node also uses its port plus 10,000, which stays below it too.
const (
	firstPort = 12000
	portCount = 10000
	portTries = 20
)

var errPortTaken = errors.New("port taken")

func addr(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

// onFreePort calls start with a free port, and again with another if somebody
// took that one before the server could.
func onFreePort(start func(port int) error) error {
	err := errPortTaken
	for try := 0; try < portTries && errors.Is(err, errPortTaken); try++ {
		if port := firstPort + rand.IntN(portCount); isFree(port) {
			err = start(port)
		}
	}
	return err
}

func isFree(port int) bool {
	l, err := net.Listen("tcp", addr(port))
	return err == nil && l.Close() == nil
}
