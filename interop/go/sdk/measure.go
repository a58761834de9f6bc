package main

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/apache/inlong/inlong-sdk/dataproxy-sdk-twins/dataproxy-sdk-golang/dataproxy"
)

const (
	chunksInFlight = 16
	// A frame closes at this size whatever its count, which keeps it under a server's 512 KiB limit.
	batchBytes = 200 << 10
)

type figures = map[string]float64

// tuning trades the SDK's many workers, small batches and huge pools for what costs least CPU and memory.
func tuning() []dataproxy.Option {
	return []dataproxy.Option{
		dataproxy.WithWorkerNum(*workers),
		dataproxy.WithBatchingMaxMessages(*batch),
		dataproxy.WithBatchingMaxSize(batchBytes),
		dataproxy.WithMaxPendingMessages(2 * chunksInFlight * *batch),
		dataproxy.WithBufferPoolSize(4 * chunksInFlight),
		dataproxy.WithBytePoolSize(4 * chunksInFlight),
	}
}

func (p peer) load() figures {
	p.sendAll(*warmUp, *batch, 0)
	return measure(func() { p.sendAll(*count, *batch, 0) })
}

func (p peer) latency() figures {
	micros := make([]float64, *count)
	for index := range *warmUp {
		check(p.client.Send(context.Background(), p.message(index)))
	}
	result := measure(func() {
		for index := range micros {
			start := time.Now()
			check(p.client.Send(context.Background(), p.message(index)))
			micros[index] = time.Since(start).Seconds() * 1e6
		}
	})
	slices.Sort(micros)
	result["p50_us"], result["p99_us"] = micros[*count/2], micros[*count*99/100]
	return result
}

func measure(work func()) figures {
	start, before := time.Now(), usage()
	work()
	after := usage()
	return figures{
		"records":        float64(*count),
		"seconds":        time.Since(start).Seconds(),
		"cpu_seconds":    (cpu(after) - cpu(before)).Seconds(),
		"peak_rss_bytes": float64(after.Maxrss << 10),
	}
}

func usage() (usage syscall.Rusage) {
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage
}

func cpu(usage syscall.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func report(out io.Writer, result figures) {
	check(json.NewEncoder(out).Encode(result))
}
