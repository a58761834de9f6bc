// Command manager stands in for the InLong Manager, which needs a database and a cluster of its own.
// It tells SDKs where the nodes are and which key to encrypt with, and tells a DataProxy where Kafka is.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"strings"
)

type object = map[string]any

func main() {
	listen := flag.String("listen", "127.0.0.1:8083", "address to serve on")
	port := flag.Int("node-port", 46801, "loopback port of the one TCP node")
	brokers := flag.String("kafka", "127.0.0.1:9092", "brokers that a DataProxy writes to")
	groups := flag.String("groups", "default", "comma-separated groups, each mapped to the topic of its name")
	key := flag.String("public-key", "", "base64 X.509 RSA key served at /key")
	flag.Parse()

	const api = "/inlong/manager/openapi"
	answer(api+"/dataproxy/getIpList/", nodeList(*port))
	answer(api+"/dataproxy/getAllConfig", dataProxyConfig(*brokers, strings.Split(*groups, ",")))
	answer(api+"/heartbeat/report", object{"success": true})
	answer("/key", object{"resultCode": 0, "resultData": object{"publicKey": *key, "username": "user", "version": "1"}})
	log.Fatal(http.ListenAndServe(*listen, nil))
}

func answer(path string, reply object) {
	http.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(reply); err != nil {
			log.Print(err)
		}
	})
}

func nodeList(port int) object {
	node := object{"id": 1, "ip": "127.0.0.1", "port": port, "protocolType": "TCP"}
	return object{"success": true, "data": object{"clusterId": 1, "load": 20, "nodeList": []object{node}}}
}

func dataProxyConfig(brokers string, groups []string) object {
	var ids []object
	for _, group := range groups {
		ids = append(ids, object{"inlongId": group, "topic": group})
	}
	// The same guarantees as the collector's producer, with batches large enough to be cheap.
	producer := object{
		"messageQueueHandler": "org.apache.inlong.dataproxy.sink.mq.kafka.KafkaHandler",
		"bootstrap.servers":   brokers,
		"enable.idempotence":  "true",
		"acks":                "all",
		"linger.ms":           "5",
		"batch.size":          "524288",
	}
	return object{"result": true, "errCode": 0, "md5": "1", "data": object{
		"proxyCluster":    object{"inlongIds": ids},
		"cacheClusterSet": object{"type": "KAFKA", "cacheClusters": []object{{"name": "kafka", "params": producer}}},
	}}
}
