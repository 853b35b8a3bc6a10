//go:build rehearsal

package cutover

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	numbersTopic = "numbers"
	partitions   = 4
	keys         = 12
	// period is the time between two numbers of a key. It is shorter than a call, so that batches form.
	period = 40 * time.Millisecond
)

func keyName(key int) string { return fmt.Sprint("clé-", key) }

// produce sends each key the numbers from 1 on, until stop is called, which returns the last.
func (k *kafka) produce() (stop func() int) {
	stopping, last := make(chan struct{}), make(chan int)
	go func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for number := 1; ; number++ {
			k.sendToAll(number)
			select {
			case <-stopping:
				last <- number
				return
			case <-ticker.C:
			}
		}
	}()
	stop = sync.OnceValue(func() int {
		close(stopping)
		return <-last
	})
	k.t.Cleanup(func() { stop() })
	return stop
}

func (k *kafka) sendToAll(number int) {
	var records []*kgo.Record
	for key := range int32(keys) {
		records = append(records, &kgo.Record{Topic: numbersTopic, Partition: key % partitions, Key: []byte(keyName(int(key))), Value: []byte(strconv.Itoa(number))})
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := k.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		k.t.Errorf("produce the number %d: %v", number, err)
	}
}
