package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/apache/inlong/inlong-sdk/dataproxy-sdk-twins/dataproxy-sdk-golang/dataproxy"
)

// A frame closes at this size whatever its count, which keeps it under a server's 512 KiB limit.
const batchBytes = 200 << 10

type figures = map[string]float64

// tuning trades the SDK's many workers, small batches and huge pools for what costs least CPU and memory.
func tuning() []dataproxy.Option {
	return []dataproxy.Option{
		dataproxy.WithWorkerNum(*workers),
		dataproxy.WithBatchingMaxMessages(*batch),
		dataproxy.WithBatchingMaxSize(batchBytes),
		dataproxy.WithMaxPendingMessages(2 * *window * *batch),
		dataproxy.WithBufferPoolSize(4 * *window),
		dataproxy.WithBytePoolSize(4 * *window),
	}
}

func (p peer) load(count int) figures {
	return measure(func() { p.sendAll(count, *batch, 0) })
}

func (p peer) latency(count int) figures {
	micros := make([]float64, count)
	result := measure(func() {
		for index := range micros {
			start := time.Now()
			check(p.client.Send(context.Background(), p.message(index)))
			micros[index] = time.Since(start).Seconds() * 1e6
		}
	})
	slices.Sort(micros)
	result["p50_us"], result["p99_us"] = micros[count/2], micros[count*99/100]
	return result
}

func measure(work func()) figures {
	before := usage()
	work()
	after := usage()
	return figures{
		"cpu_seconds":    (cpu(after) - cpu(before)).Seconds(),
		"peak_rss_bytes": peakRSS(),
	}
}

func usage() (usage syscall.Rusage) {
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage
}

func cpu(usage syscall.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func serve(out io.Writer, run func(count int) figures) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		count, err := strconv.Atoi(lines.Text())
		check(err)
		check(json.NewEncoder(out).Encode(run(count)))
	}
}

// peakRSS does not use getrusage, whose figure starts from that of the parent process.
func peakRSS() float64 {
	status, err := os.ReadFile("/proc/self/status")
	check(err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	kibibytes, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	check(err)
	return kibibytes * 1024
}
