//! Choosing nodes, and living with their faults.

use std::io::Write;
use std::net::TcpListener;

use dp_uring::testing::{Action, Mode, TestServer};
use dp_uring::{Code, Config};

use crate::rig::*;

on_all!(
    s2_one_healthy_node_among_bad_ones_is_enough,
    batches_go_round_the_nodes,
    only_so_many_nodes_are_connected_and_they_are_picked_afresh,
    a_busy_node_is_passed_over,
    frames_in_flight_are_capped,
    an_idle_connection_gets_heartbeats,
    an_unanswered_heartbeat_costs_the_connection,
    a_clean_close_is_followed_by_a_reconnect,
    a_peer_that_speaks_another_protocol_is_left,
);

fn s2_one_healthy_node_among_bad_ones_is_enough(driver: Driver) {
    let [mut healthy, mut refusing, deaf] =
        [Mode::Serve, Mode::Down, Mode::NeverRead].map(server_in);
    let config = config_to_all([&healthy, &refusing, &deaf]);
    let sender = driver.start(Config { reply_timeout: ms(500), batch_records: 10, ..config });
    wait_until(|| sender.stats().active_nodes == 2);
    let producer = sender.stream("s");
    producer.send_all(records(0..200)).unwrap();
    sender.flush().unwrap();
    assert!(sender.stats().retries > 0, "the deaf node had a share");

    refusing.set_mode(Mode::Serve);
    healthy.set_mode(Mode::Down);
    producer.send_all(records(200..400)).unwrap();
    sender.close(PATIENCE).unwrap();
    for (server, expected) in [(&healthy, 0..200), (&refusing, 200..400)] {
        let mut stored = stored_by([server]);
        stored.dedup();
        assert_eq!(stored, records(expected));
    }
}

fn batches_go_round_the_nodes(driver: Driver) {
    let servers = [(); 3].map(|()| TestServer::start());
    let sender = driver.start(Config { batch_records: 1, ..config_to_all(&servers) });
    wait_until(|| sender.stats().active_nodes == 3);
    sender.stream("s").send_all(records(0..30)).unwrap();
    sender.close(PATIENCE).unwrap();
    assert_eq!(servers.each_ref().map(|server| server.stored().len()), [10; 3]);
    assert_eq!(stored_by(&servers), records(0..30));
}

fn only_so_many_nodes_are_connected_and_they_are_picked_afresh(driver: Driver) {
    let servers = [(); 5].map(|()| TestServer::start());
    let sum = |figure: fn(&TestServer) -> u64| servers.iter().map(figure).sum::<u64>();
    let config = Config { connections: 2, repick_interval: None, ..config_to_all(&servers) };
    let settled = driver.start(config.clone());
    wait_until(|| settled.stats().active_nodes == 2 && sum(TestServer::accepted) >= 2);
    drop(settled);
    assert_eq!(sum(TestServer::accepted), 2);

    let sender = driver.start(Config { repick_interval: Some(ms(30)), ..config });
    let mut sent = 0;
    send_until(&sender.stream("s"), &mut sent, || servers.iter().all(|s| !s.stored().is_empty()));
    assert_eq!((stored_by(&servers), sender.stats().retries), (records(0..sent), 0));
    wait_until(|| sum(TestServer::open) == 2);
}

fn a_busy_node_is_passed_over(driver: Driver) {
    for code in [Code::FULL, Code::DRAINING, Code::SINK_UNREADY] {
        let [busy, good] = [(); 2].map(|()| TestServer::start());
        busy.on_frame(move |_| refuse(code));
        let config = Config {
            backoff: PATIENCE * 9,
            max_backoff: PATIENCE * 9,
            ..config_to_all([&busy, &good])
        };
        let sender = driver.start(config);
        wait_until(|| sender.stats().active_nodes == 2);
        (0..10).for_each(|number| _ = sender.stream("s").send_wait(&record(number)).unwrap());
        assert_eq!((busy.arrivals().len(), good.stored()), (1, records(0..10)));
    }
}

fn frames_in_flight_are_capped(driver: Driver) {
    let server = TestServer::start();
    server.on_frame(|_| Action::Ignore);
    let sender = driver.start(Config { max_in_flight: 3, batch_records: 1, ..config_to(&server) });
    sender.stream("s").send_all(records(0..10)).unwrap();
    server.wait_until(|server| server.arrivals().len() >= 3);
    wait_until(|| sender.stats().in_flight == 3);
    let left = sender.close(ms(50)).unwrap_err();
    assert_eq!(left.failures.iter().filter(|failure| failure.maybe_stored).count(), 3);
    assert_eq!((left.records, server.arrivals().len()), (10, 3));
}

fn an_idle_connection_gets_heartbeats(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(Config { heartbeat_interval: Some(ms(10)), ..config_to(&server) });
    server.wait_until(|server| server.heartbeats() >= 5);
    sender.stream("s").send_wait(b"x").unwrap();
    assert_eq!(server.accepted(), 1);
}

fn an_unanswered_heartbeat_costs_the_connection(driver: Driver) {
    let deaf = server_in(Mode::NeverRead);
    let heartbeat_interval = Some(ms(10));
    let sender =
        driver.start(Config { heartbeat_interval, reply_timeout: ms(30), ..config_to(&deaf) });
    wait_until(|| sender.stats().connection_failures >= 2);
}

fn a_clean_close_is_followed_by_a_reconnect(driver: Driver) {
    let server = TestServer::start_with(|config| config.limits.idle = ms(100));
    let sender = driver.start(config_to(&server));
    server.wait_until(|server| server.accepted() >= 3);
    sender.stream("s").send_wait(b"x").unwrap();
}

fn a_peer_that_speaks_another_protocol_is_left(driver: Driver) {
    let (web, good) = (TcpListener::bind("127.0.0.1:0").unwrap(), TestServer::start());
    let nodes = vec![web.local_addr().unwrap().to_string(), good.address().to_string()];
    let config = config_for(dp_uring::Discovery::Static(nodes));
    let sender = driver.start(Config { connections: 1, shuffle: false, ..config });
    let receipt = sender.stream("s").send_tracked(b"x").unwrap();
    web.set_nonblocking(true).unwrap();
    let mut kept_open = Vec::new();
    wait_until(|| {
        if let Ok((mut socket, _)) = web.accept() {
            _ = socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
            kept_open.push(socket);
        }
        receipt.outcome().is_some()
    });
    assert!(receipt.wait().is_ok() && !kept_open.is_empty());
    assert_eq!(good.stored(), [b"x"]);
}
