// Command sdk drives the InLong Go SDK with the lines of a file.
//
//	sdk [flags] send FILE      sends each line once; fails unless all are acknowledged
//	sdk [flags] load FILE      cycles over the lines and prints its own cost as JSON
//	sdk [flags] latency FILE   sends one line at a time and prints percentiles as JSON
//
// The last two make a run for each line of their input, which gives the number of records.
package main

import (
	"bytes"
	"context"
	"flag"
	"log"
	"os"
	"sync"
	"time"

	"github.com/apache/inlong/inlong-sdk/dataproxy-sdk-twins/dataproxy-sdk-golang/dataproxy"
)

var (
	manager = flag.String("manager", "127.0.0.1:8083", "address that answers getIpList")
	group   = flag.String("group", "default", "group id")
	stream  = flag.String("stream", "default", "stream id")
	window  = flag.Int("window", 16, "frames in flight")
	batch   = flag.Int("batch", 400, "records a frame in load")
	workers = flag.Int("workers", 1, "SDK workers in load and latency")
	pause   = flag.Duration("pause", 0, "wait after every 100 records of send")
	limit   = flag.Duration("limit", 10*time.Minute, "give up after this long")
)

type peer struct {
	client  dataproxy.Client
	records [][]byte
}

func main() {
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: sdk [flags] send|load|latency FILE")
	}
	time.AfterFunc(*limit, func() { log.Fatalf("not finished after %v", *limit) })
	// The SDK logs to standard output, which is kept for the result.
	result := os.Stdout
	os.Stdout = os.Stderr

	switch mode, file := flag.Arg(0), flag.Arg(1); mode {
	case "send":
		peer := connect(file)
		peer.sendAll(len(peer.records), 100, *pause)
	case "load":
		serve(result, connect(file, tuning()...).load)
	case "latency":
		serve(result, connect(file, tuning()...).latency)
	default:
		log.Fatalf("unknown mode %q", mode)
	}
}

func connect(file string, options ...dataproxy.Option) peer {
	text, err := os.ReadFile(file)
	check(err)
	client, err := dataproxy.NewClient(append(options,
		dataproxy.WithGroupID(*group),
		dataproxy.WithURL("http://"+*manager+"/inlong/manager/openapi/dataproxy/getIpList"),
		dataproxy.WithBlockIfQueueIsFull(true),
	)...)
	check(err)
	return peer{client, bytes.Split(bytes.TrimSuffix(text, []byte("\n")), []byte("\n"))}
}

func (p peer) message(index int) dataproxy.Message {
	return dataproxy.Message{GroupID: *group, StreamID: *stream, Payload: p.records[index%len(p.records)]}
}

// sendAll returns once total records are acknowledged. It keeps a few chunks in flight,
// because the SDK refuses records when its workers are busy, even when told to block.
func (p peer) sendAll(total, chunk int, pause time.Duration) {
	chunks := make([]sync.WaitGroup, *window)
	for first := 0; first < total; first += chunk {
		pending := &chunks[first/chunk%*window]
		pending.Wait()
		done := func(_ dataproxy.Message, err error) {
			check(err)
			pending.Done()
		}
		end := min(first+chunk, total)
		pending.Add(end - first)
		for index := first; index < end; index++ {
			p.client.SendAsync(context.Background(), p.message(index), done)
		}
		time.Sleep(pause)
	}
	for slot := range chunks {
		chunks[slot].Wait()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
