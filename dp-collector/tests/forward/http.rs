use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use dp_collector::Collector;
use dp_uring::server::Secret;
use dp_uring::{Discovery, Manager, Sender};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{DEADLINE, metric, start, stored, texts};

const LIST: &str = "/inlong/manager/openapi/dataproxy/getIpList/g";

/// Gives the head, in lower case, and the body.
fn exchange(collector: &Collector, request: &str) -> (String, String) {
    let mut socket =
        TcpStream::connect(("127.0.0.1", collector.http_addr().unwrap().port())).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    parse(BufReader::new(socket))
}

fn parse(mut reply: impl BufRead) -> (String, String) {
    let lines = reply.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = String::new();
    reply.take(len.parse().unwrap()).read_to_string(&mut body).unwrap();
    (head, body)
}

fn post(collector: &Collector, target: &str, form: &str) -> Value {
    let head =
        "Host: dp.example:80\r\nContent-Type: application/x-www-form-urlencoded; charset=UTF-8";
    let request =
        format!("POST {target} HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{form}", form.len());
    serde_json::from_str(&exchange(collector, &request).1).unwrap()
}

fn report(collector: &Collector, form: &str) -> Value {
    post(collector, "/dataproxy/message", form)["code"].take()
}

fn vectors(name: &str) -> Vec<Value> {
    let path = format!("{}/../dp-proto/tests/vectors/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn captured_requests_get_the_codes_that_dataproxy_gave() {
    let dir = tempdir().unwrap();
    let collector = start(&dir, |_| {});
    let code = |body: &str| body.split('"').nth(3).unwrap().to_owned();
    for vector in vectors("http-exchanges").iter().filter(|vector| vector["state"] == "ok") {
        let [name, request, theirs] =
            ["name", "request", "response"].map(|key| vector[key].as_str().unwrap());
        let ((head, body), (_, theirs)) = (exchange(&collector, request), parse(theirs.as_bytes()));
        match name {
            "err_31_bad_request" => assert!(head.starts_with("http/1.1 400"), "{head}"),
            // There is no reason to refuse these.
            "err_36_charset_suffix" | "err_115_no_topic" => assert_eq!(code(&body), "0"),
            _ => {
                assert!(
                    head.contains("200 ok\n") && head.contains("application/json;charset=utf-8")
                );
                assert_eq!(head.contains("connection: close"), vector["closed"], "{name}");
                assert_eq!(code(&body), code(&theirs), "{name}");
                assert!(code(&body) != "0" || body == theirs, "{name}: {body}");
            }
        }
    }
    assert_eq!(texts(&dir), ["a b&c=d", "数据", "a b&c=d", "数据", "a b&c", "x", "x"]);
    let first = &stored(&dir)[0];
    assert_eq!(first.attrs, "groupId=test_group&streamId=test_stream&clientIp=127.0.0.1");
    assert_eq!(first.time_ms, 1_700_000_000_123);
    assert_eq!(metric(&collector, "dp_http_records_total"), 7);
}

#[test]
fn a_body_is_kept_byte_for_byte_and_split_only_when_counted() {
    let dir = tempdir().unwrap();
    let collector = start(&dir, |_| {});
    for form in [
        "body=a%0Ab;c%FF%00+100%&body=second",
        "cnt=3&body=c%0A%0Ad%0A",
        "cnt=2&rcdDlmtr=|&body=e%0Af||g",
    ] {
        assert_eq!(
            post(&collector, "/dataproxy/message?groupId=g&streamId=s&body=query", form)["code"],
            "0"
        );
    }
    let records: Vec<_> = stored(&dir).into_iter().map(|record| record.data).collect();
    assert_eq!(records, [&b"a\nb;c\xFF\0 100%"[..], b"c", b"d", b"e\nf", b"g"]);
}

#[test]
fn a_field_cannot_become_an_attribute_or_a_script() {
    let dir = tempdir().unwrap();
    let collector = start(&dir, |_| {});
    let long = format!("groupId={}", "g".repeat(256));
    for field in ["groupId=g%26dpSeq%3D9", "groupId=%FF", "partitionKey=a%3Db", "dt=today", &long] {
        assert_eq!(
            report(&collector, &format!("{field}&groupId=g&streamId=s&body=x")),
            "109",
            "{field}"
        );
    }
    assert_eq!(report(&collector, "groupId=g&streamId=s&cnt=2&rcdDlmtr=|&body=||"), "111");
    assert_eq!(report(&collector, "callback=alert(1)//"), "100", "the reply is plain JSON");
    let json = "POST /dataproxy/message HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}";
    assert!(exchange(&collector, json).1.contains(r#""code":"36""#));
    assert_eq!(stored(&dir), []);
}

#[test]
fn a_body_is_bounded_in_size_and_time() {
    let dir = tempdir().unwrap();
    let collector = start(&dir, |config| {
        (config.server.limits.frame, config.server.limits.frame_time) =
            (64 << 10, Duration::from_secs(2));
    });
    let ask =
        |rest: &str| exchange(&collector, &format!("POST /dataproxy/message HTTP/1.1\r\n{rest}"));
    assert!(ask("Content-Length: 65537\r\n\r\n").0.contains(" 413 "));
    let chunk = "x".repeat(0x10001);
    assert!(
        ask(&format!("Transfer-Encoding: chunked\r\n\r\n10001\r\n{chunk}")).0.contains(" 413 ")
    );
    assert!(
        ask("Content-Length: 99\r\n\r\ngroupId=g&streamId=s&body=half")
            .1
            .contains(r#""code":"31""#)
    );
    assert_eq!(stored(&dir), []);
}

#[test]
fn http_is_no_way_around_required_signatures() {
    let dir = tempdir().unwrap();
    let collector = start(&dir, |config| {
        config.server.secrets.push(Secret { user: "user".into(), secret: "secret".into() });
        config.server.require_signature = true;
    });
    assert_eq!(report(&collector, "groupId=g&streamId=s&body=x"), "10");
    assert_eq!(post(&collector, LIST, "")["success"], true);
}

#[test]
fn each_sdk_is_told_of_this_collector() {
    let dir = tempdir().unwrap();
    let collector = start(&dir, |_| {});
    let node = json!({ "id": 1, "ip": "127.0.0.1", "port": collector.local_addr().port(), "protocolType": "TCP" });
    let data =
        json!({ "clusterId": 1, "load": 20, "maxPacketLength": 4 << 20, "nodeList": [node] });
    for vector in
        vectors("manager-requests").iter().filter(|vector| vector["name"] != "java_public_key")
    {
        let mut reply =
            post(&collector, vector["target"].as_str().unwrap(), vector["body"].as_str().unwrap());
        assert!(reply["data"].as_object_mut().unwrap().remove("isSwitch").unwrap().is_u64());
        assert_eq!(
            reply,
            json!({ "success": true, "errMsg": null, "data": data }),
            "{}",
            vector["name"]
        );
    }
    assert_eq!(post(&collector, LIST, "protocolType=UDP")["success"], false);

    let manager = Manager::new(format!("http://{}", collector.http_addr().unwrap()), "g");
    let sender = Sender::start(dp_uring::Config::new(Discovery::Manager(manager))).unwrap();
    sender.send("g", "s", b"found").unwrap();
    sender.close(DEADLINE).unwrap();
    assert_eq!(texts(&dir), ["found"]);
}

#[test]
fn the_list_has_the_advertised_address_and_each_sibling_once() {
    let dir = tempdir().unwrap();
    let collector = start(&dir, |config| {
        config.http.advertise = Some("a.example:1/2".parse().unwrap());
        config.http.siblings =
            ["a.example:1/2", "b.example:3"].map(|node| node.parse().unwrap()).into();
    });
    let nodes = |form| -> Vec<_> {
        let list = post(&collector, LIST, form)["data"]["nodeList"].take();
        list.as_array()
            .unwrap()
            .iter()
            .map(|node| format!("{}:{}", node["ip"].as_str().unwrap(), node["port"]))
            .collect()
    };
    assert_eq!(nodes("protocolType=tcp"), ["a.example:1", "b.example:3"]);
    let own_port = collector.http_addr().unwrap().port();
    assert_eq!(
        nodes("protocolType=HTTP"),
        ["a.example:2".to_owned(), format!("b.example:{own_port}")]
    );
}
