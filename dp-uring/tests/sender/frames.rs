//! What goes on the wire: types, ack modes, attributes and batching.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::SystemTime;

use dp_proto::{AttrError, Heartbeat, RecordError, Request};
use dp_uring::server::NumericId;
use dp_uring::testing::TestServer;
use dp_uring::{AckMode, Actor, Batch, Config, Discovery, Format, Route, SendError};
use socket2::SockRef;

use crate::rig::*;
use crate::vectors::encoded;

on_all!(
    every_format_and_ack_mode_carries_the_records,
    a_route_or_a_batch_overrides_the_ack_mode,
    no_ack_waits_for_no_reply_and_loses_nothing_at_close,
    lf_joined_bodies_refuse_a_line_feed,
    compression_starts_at_its_threshold,
    a_batch_has_its_own_time_and_attributes,
    numeric_ids_replace_the_names,
    names_that_are_not_ascii_travel_in_a_text_frame,
    bad_attributes_are_refused_by_name,
    columns_go_on_every_frame,
    batches_end_by_count_size_and_linger,
    many_streams_share_one_connection,
);

fn every_format_and_ack_mode_carries_the_records(driver: Driver) {
    use Format::{Binary, BinaryLines, Text, TextLines};
    let mut sent = records(0..100);
    sent.extend(["中文 text".into(), b"zero\0\r\xFF bytes".to_vec()]);
    for (format, msg_type) in [(Binary, 7), (BinaryLines, 7), (Text, 5), (TextLines, 3)] {
        for ack in [AckMode::None, AckMode::Source, AckMode::Sink] {
            for compress_from in [None, Some(120)] {
                let server = TestServer::start();
                let config = Config { format, ack, compress_from, ..lingering(&server) };
                let sender = driver.start(config);
                sender.stream("s").send_all(&sent).unwrap();
                sender.flush().unwrap();
                server.wait_until(|server| !server.arrivals().is_empty());

                let [frame] = &server.arrivals()[..] else { panic!("one frame") };
                // A stock DataProxy never answers SINK_ACK on a text type.
                let msg_type = if ack == AckMode::Sink { 7 } else { msg_type };
                assert_eq!((frame.msg_type, frame.ack), (msg_type, ack));
                assert_eq!((&*frame.group, &*frame.stream), ("g", "s"));
                assert_eq!((frame.compressed, &frame.records), (compress_from.is_some(), &sent));
            }
        }
    }
}

fn a_route_or_a_batch_overrides_the_ack_mode(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(config_to(&server));
    let sink = sender.producer(Route::new("g", "s").ack(AckMode::Sink)).unwrap();
    let unheard = sink.send_batch(batch(0..1).ack(AckMode::None)).unwrap().wait().unwrap();
    let heard = sink.send_wait(b"b").unwrap();
    sender.stream("s").send_wait(b"c").unwrap();
    assert!(heard.acknowledged && !unheard.acknowledged);
    let modes: Vec<_> = server.arrivals().iter().map(|frame| frame.ack).collect();
    assert_eq!(modes, [AckMode::None, AckMode::Sink, AckMode::Source]);
}

fn no_ack_waits_for_no_reply_and_loses_nothing_at_close(driver: Driver) {
    // Most of the frames wait in the sender's socket, where a reset would destroy them.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&listener).set_recv_buffer_size(4096).unwrap();
    let config = config_for(Discovery::Static(vec![listener.local_addr().unwrap().to_string()]));
    let mut config = Config { ack: AckMode::None, heartbeat_interval: Some(ms(200)), ..config };
    config.socket.send_buffer = Some(200_000);
    let sender = driver.start(config);
    let (mut socket, _) = listener.accept().unwrap();
    socket.read_exact(&mut [0; Heartbeat::OVERHEAD]).unwrap();
    let sent = noise(50_000, 0);
    assert!(!sender.stream("s").send_wait(&sent).unwrap().acknowledged);

    // The heartbeat's reply comes while the sender is closing.
    thread::scope(|scope| {
        scope.spawn(|| sender.close(PATIENCE).unwrap());
        thread::sleep(ms(100));
        socket.write_all(&encoded(|out| Heartbeat::request(0).reply(0).encode(out))).unwrap();
    });
    let mut frame = Vec::new();
    socket.read_to_end(&mut frame).unwrap();
    let Ok(Request::Binary(frame)) = Request::decode(&frame) else { panic!("one whole frame") };
    assert!(frame.body.ends_with(&sent) && frame.attrs.get("isAck") == Some(b"false"));
}

fn lf_joined_bodies_refuse_a_line_feed(driver: Driver) {
    for format in [Format::BinaryLines, Format::TextLines] {
        let server = TestServer::start();
        let sender = driver.start(Config { format, ..config_to(&server) });
        let producer = sender.stream("s");
        let holds_lf = Err(SendError::Record(RecordError::HoldsLineFeed));
        assert_eq!(producer.send(b"first\nrecord"), holds_lf);
        producer.send(b"a").unwrap();
        assert_eq!(producer.send(b"in an open\nbatch"), holds_lf);
        assert_eq!(producer.send(b""), Err(SendError::Record(RecordError::Empty)));
        assert_eq!(producer.send_batch(&Batch::from_iter(["x", "y\n"])).map(drop), holds_lf);
        producer.send_batch(&Batch::from_iter(["b", "c"])).unwrap();
        sender.close(PATIENCE).unwrap();
        assert_eq!(server.stored(), [b"a", b"b", b"c"]);
    }
}

fn compression_starts_at_its_threshold(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(Config { compress_from: Some(500), ..config_to(&server) });
    // The threshold counts the record's four bytes of length.
    let sent = [vec![b'a'; 495], vec![b'a'; 496], noise(2000, 0)];
    sent.iter().for_each(|record| _ = sender.stream("s").send_wait(record).unwrap());
    let compressed: Vec<_> = server.arrivals().iter().map(|frame| frame.compressed).collect();
    assert_eq!((compressed, server.stored()), (vec![false, true, false], sent.to_vec()));
}

fn a_batch_has_its_own_time_and_attributes(driver: Driver) {
    let unix_ms = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    for (format, kept) in [(Format::Binary, 1_700_000_000_000), (Format::Text, 1_700_000_000_123)] {
        let server = TestServer::start();
        let sender = driver.start(Config { format, ..config_to(&server) });
        let producer = sender.producer(Route::new("g", "s").key("k").attr("app", "a")).unwrap();
        let mut own = batch(0..3);
        own.time_ms(1_700_000_000_123).attr(" zone ", " z1 ").unwrap().message_uuid("u-1").unwrap();
        producer.send_batch(&own).unwrap().wait().unwrap();
        own.clear();
        let before = unix_ms() / 1000 * 1000;
        producer.send_batch(own.push(b"plain")).unwrap().wait().unwrap();

        let [first, second] = &server.arrivals()[..] else { panic!("two frames") };
        let keys = ["partitionKey", "app", "zone", "msgUUID"];
        assert_eq!(keys.map(|key| attr(first, key)), ["k", "a", "z1", "u-1"].map(Some));
        assert_eq!(keys.map(|key| attr(second, key)), [Some("k"), Some("a"), None, None]);
        assert_eq!((first.time_ms, &first.records), (kept, &records(0..3)));
        assert!((before..=unix_ms()).contains(&second.time_ms));
    }
}

fn numeric_ids_replace_the_names(driver: Driver) {
    let (group, stream) = ("mapped".into(), "too".into());
    let id = NumericId { group_num: 7, stream_num: 9, group, stream };
    let server = TestServer::start_with(|config| config.ids = vec![id]);
    let sender = driver.start(Config { format: Format::Text, ..config_to(&server) });
    // Had these names travelled, the server would have found that they contradict the numbers.
    sender.producer(Route::new("g", "s").numeric_ids(7, 9)).unwrap().send_wait(b"x").unwrap();
    let frame = &server.arrivals()[0];
    assert_eq!((frame.msg_type, &*frame.group, &*frame.stream), (7, "mapped", "too"));
}

fn names_that_are_not_ascii_travel_in_a_text_frame(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(config_to(&server));
    sender.stream("日志").send_wait(b"x").unwrap();
    let frame = &server.arrivals()[0];
    assert_eq!((frame.msg_type, &*frame.stream), (5, "日志"));
    let sink = sender.producer(Route::new("g", "日志").ack(AckMode::Sink));
    assert_eq!(sink.unwrap_err(), SendError::NotAscii);
}

fn bad_attributes_are_refused_by_name(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(config_to(&server));
    let route = || Route::new("g", "s");
    for (route, key, reason) in [
        (route().attr("dt", "1"), "dt", AttrError::Reserved),
        (route().attr(" isAck ", "false"), "isAck", AttrError::Reserved),
        (route().attr("dpSeq", "1"), "dpSeq", AttrError::Reserved),
        (route().attr("a&b", "1"), "a&b", AttrError::Separator),
        (route().attr("query", "a=b"), "query", AttrError::Separator),
        (route().attr("k", "1").attr("k", "2"), "k", AttrError::RepeatedKey),
        (route().attr("big", "x".repeat(29_900)), "big", AttrError::TooMany),
        (route().key("a&b"), "partitionKey", AttrError::Separator),
        (Route::new("", "s"), "groupId", AttrError::Empty),
        (Route::new("g", "s&cp=snappy"), "streamId", AttrError::Separator),
    ] {
        let error = sender.producer(route).unwrap_err();
        assert_says(&error.to_string(), key);
        assert_eq!(error.actor(), Actor::Caller);
        assert_eq!(error, SendError::Attribute { key: key.into(), reason });
    }
    assert_says(&Batch::new().attr("cnt", "1").unwrap_err().to_string(), "cnt");
    let producer = sender.producer(route().attr("k", "1")).unwrap();
    let twice = producer.send_batch(batch(0..1).attr("k", "2").unwrap()).unwrap_err();
    assert_eq!(twice, SendError::Attribute { key: "k".into(), reason: AttrError::RepeatedKey });
    assert_eq!(producer.send_batch(&Batch::new()).unwrap_err(), SendError::Count(0));
    assert_eq!(producer.send_batch(&batch(0..32_768)).unwrap_err(), SendError::Count(32_768));
    sender.close(PATIENCE).unwrap();
    assert!(server.arrivals().is_empty());
}

fn columns_go_on_every_frame(driver: Driver) {
    let server = TestServer::start();
    let with = |columns: &[(&str, &str)]| {
        let columns = columns.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        Config { columns, ..config_to(&server) }
    };
    let sender = driver.start(with(&[("__addcol1__world", "7"), ("__addcol2__ip", "{{ip}}")]));
    sender.stream("a").send_wait(b"x").unwrap();
    sender.stream("b").send_batch(batch(0..1).attr("k", "v").unwrap()).unwrap().wait().unwrap();
    let columns = |frame| ["__addcol1__world", "__addcol2__ip"].map(|key| attr(frame, key));
    let frames = server.arrivals();
    assert_eq!([columns(&frames[0]), columns(&frames[1])], [[Some("7"), Some("127.0.0.1")]; 2]);
    assert_says(&driver.refusal(with(&[("__addcol1__x", "a&b")])), "__addcol1__x");
}

fn batches_end_by_count_size_and_linger(driver: Driver) {
    let sizes = |server: &TestServer| -> Vec<_> {
        server.arrivals().iter().map(|frame| frame.records.len()).collect()
    };
    let server = TestServer::start();
    let sender = driver.start(Config { batch_records: 4, ..lingering(&server) });
    let producer = sender.stream("s");
    producer.send_all(records(0..9)).unwrap();
    server.wait_until(|server| sizes(server) == [4, 4]);
    producer.seal();
    server.wait_until(|server| sizes(server) == [4, 4, 1]);

    // No default frame is too large for the strictest DataProxy, and a lone record leaves by itself.
    let strict = TestServer::start_with(|config| config.limits.frame = 64 << 10);
    let sender = driver.start(config_to(&strict));
    let sent: Vec<_> = (0..3001).map(|number| noise(100, number)).collect();
    sender.stream("s").send_all(&sent).unwrap();
    strict.wait_until(|server| server.stored().len() == sent.len());
    assert!(strict.stored() == sent && strict.accepted() == 1);
}

fn many_streams_share_one_connection(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(config_to(&server));
    for number in 0..15_000 {
        let (group, stream) = (format!("g{}", number % 5), format!("s{}", number % 5000));
        sender.send(&group, &stream, &record(number)).unwrap();
    }
    sender.close(PATIENCE).unwrap();
    assert!(stored_by([&server]) == records(0..15_000) && server.accepted() == 1);
    for frame in server.arrivals() {
        for record in &frame.records {
            let number: usize = str::from_utf8(&record[7..]).unwrap().parse().unwrap();
            assert_eq!(frame.group, format!("g{}", number % 5));
            assert_eq!(frame.stream, format!("s{}", number % 5000));
        }
    }
}
