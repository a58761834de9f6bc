//! Finding nodes through the Manager, DNS or the caller's own registry.

use std::sync::Arc;
use std::{fs, io};

use dp_uring::testing::TestServer;
use dp_uring::{Config, Discovery, Login, Manager, SendError, StartError};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

use crate::rig::*;
use crate::web::{Web, listing};

on_all!(
    the_manager_is_asked_as_the_java_sdk_asks,
    a_failed_discovery_fails_the_start_and_says_why,
    s3_a_changing_list_fails_no_send,
    the_last_good_list_serves_while_the_manager_is_away,
    the_managers_packet_limit_is_kept,
    the_managers_switch_has_the_nodes_picked_afresh,
    a_name_is_resolved,
    a_sender_may_start_before_any_node_exists,
    a_node_that_joins_gets_its_share,
);

fn asking(web: &Web) -> Config {
    config_for(Discovery::Manager(Manager::new(web.url(), "g")))
}

fn the_manager_is_asked_as_the_java_sdk_asks(driver: Driver) {
    let server = TestServer::start();
    let web = Web::start(listing([&server]));
    let mut manager = Manager::new(web.url() + "/", "a/b?c");
    manager.service.login = Some(Login { user: "test_id".into(), secret: "test_key".into() });
    let config = config_for(Discovery::Manager(manager));
    assert!(!format!("{config:?}").contains("test_key"));
    driver.start(config).stream("s").send_wait(b"x").unwrap();

    let request = &web.requests()[0];
    assert_says(request, "POST /inlong/manager/openapi/dataproxy/getIpList/a%2Fb%3Fc HTTP/1.1");
    assert_says(request, "authorization: Basic dGVzdF9pZDp0ZXN0X2tleQ==\r\n");
    assert_says(request, "protocolType=TCP");
}

fn a_failed_discovery_fails_the_start_and_says_why(driver: Driver) {
    let web = Web::start(json!({}));
    let unknown = json!({"success": false, "errMsg": "group not found", "data": null});
    let no_list = json!({"success": true, "data": {"clusterId": null, "nodeList": null}});
    for (status, body, words) in [
        (403, String::new(), "check the user name"),
        (500, String::new(), "500"),
        (200, "<html>".into(), "unexpected reply"),
        (200, unknown.to_string(), "group not found"),
        (200, no_list.to_string(), "no node"),
        (200, listing([]).to_string(), "no node"),
    ] {
        web.reply(status, body);
        let Err(error @ StartError::Discovery(_)) = driver.try_start(asking(&web)) else {
            panic!()
        };
        assert_says(&error.to_string(), words);
    }
    let inline = Manager::new(web.url().replace("//", "//user:hunter2@"), "g");
    assert!(!driver.refusal(config_for(Discovery::Manager(inline))).contains("hunter2"));
}

fn s3_a_changing_list_fails_no_send(driver: Driver) {
    let [kept, removed, added] = [(); 3].map(|()| TestServer::start());
    let web = Web::start(listing([&kept, &removed]));
    let sender = driver.start(Config { refresh_interval: Some(ms(20)), ..asking(&web) });
    let (producer, mut sent) = (sender.stream("s"), 0);
    let send_through_refreshes = |sent: &mut usize| {
        let enough = web.requests().len() + 3;
        send_until(&producer, sent, || web.requests().len() >= enough);
    };
    wait_until(|| sender.stats().active_nodes == 2);
    send_through_refreshes(&mut sent);

    removed.set_paused(true);
    let owed =
        [0, 1].map(|step| producer.send_batch(&batch(sent + step..sent + step + 1)).unwrap());
    sent += 2;
    wait_until(|| owed.iter().any(|receipt| receipt.outcome().is_some()));
    wait_until(|| sender.stats().in_flight == 1);
    web.reply(200, listing([&kept, &added]));
    added.wait_until(|added| added.open() == 1);
    send_through_refreshes(&mut sent);
    assert_eq!(removed.open(), 1, "it has a batch to finish");
    removed.set_paused(false);
    owed.into_iter().for_each(|receipt| _ = receipt.wait().unwrap());
    removed.wait_until(|removed| removed.open() == 0);

    for (status, body) in [(200, listing([])), (500, json!(null))] {
        web.reply(status, body);
        let before = added.stored().len();
        send_through_refreshes(&mut sent);
        send_until(&producer, &mut sent, || added.stored().len() > before);
    }
    assert_eq!([&kept, &removed, &added].map(TestServer::accepted), [1; 3]);
    assert_eq!(
        (stored_by([&kept, &removed, &added]), sender.stats().retries),
        (records(0..sent), 0)
    );
}

fn the_last_good_list_serves_while_the_manager_is_away(driver: Driver) {
    let (server, folder) = (TestServer::start(), TempDir::new().unwrap());
    let (web, cache) = (Web::start(listing([&server])), folder.path().join("new/nodes.json"));
    let config = |group| {
        let manager = Manager { cache: Some(cache.clone()), ..Manager::new(web.url(), group) };
        config_for(Discovery::Manager(manager))
    };
    drop(driver.start(config("g")));
    for (status, body) in [(503, json!(null)), (200, listing([]))] {
        web.reply(status, body);
        driver.start(config("g")).stream("s").send_wait(b"x").unwrap();
    }
    web.reply(503, "");
    assert_says(&driver.refusal(config("another")), "503");

    // Version 1 of the file, which later releases must go on reading.
    let (url, port) = (web.url(), server.address().port());
    let first = format!(
        r#"{{"version":1,"url":"{url}","group":"g","data":{{"nodeList":[{{"ip":"127.0.0.1","port":{port}}}],"maxPacketLength":null}}}}"#
    );
    fs::write(&cache, &first).unwrap();
    driver.start(config("g")).stream("s").send_wait(b"x").unwrap();
    fs::write(&cache, &first[..first.len() / 2]).unwrap();
    assert_says(&driver.refusal(config("g")), "503");
}

fn the_managers_packet_limit_is_kept(driver: Driver) {
    let server = TestServer::start();
    let mut reply = listing([&server]);
    reply["data"]["maxPacketLength"] = 2000.into();
    let web = Web::start(reply);
    let sender = driver.start(asking(&web));
    let producer = sender.stream("s");
    let error = producer.send(&[b'a'; 1800]).unwrap_err();
    assert!(matches!(error, SendError::TooLong { .. }) && error.java_code() == Some(91));
    assert!(matches!(producer.send_batch(&batch(0..200)), Err(SendError::TooLong { .. })));
    producer.send_all(records(0..1000)).unwrap();
    sender.close(PATIENCE).unwrap();
    assert_eq!(server.stored(), records(0..1000));
    assert!(server.arrivals().iter().all(|frame| frame.records.concat().len() < 2000 - 256));
}

fn the_managers_switch_has_the_nodes_picked_afresh(driver: Driver) {
    let servers = [(); 2].map(|()| TestServer::start());
    let mut reply = listing(&servers);
    let web = Web::start(reply.clone());
    let config = Config { connections: 1, refresh_interval: Some(ms(10)), ..asking(&web) };
    let _sender = driver.start(config);
    let tried = || servers.iter().filter(|server| server.accepted() > 0).count();
    wait_until(|| web.requests().len() > 10 && tried() > 0);
    assert_eq!(tried(), 1);

    wait_until(|| {
        reply["data"]["isSwitch"] = json!(web.requests().len());
        web.reply(200, &reply);
        tried() == 2
    });
}

fn a_name_is_resolved(driver: Driver) {
    let server = TestServer::start();
    let name = format!("localhost:{}", server.address().port());
    for discovery in [Discovery::Dns(name.clone()), Discovery::Static(vec![name])] {
        driver.start(config_for(discovery)).stream("s").send_wait(b"x").unwrap();
    }
    assert_eq!(server.stored().len(), 2);
}

fn registry() -> (Arc<Mutex<Vec<String>>>, Config) {
    let list = Arc::new(Mutex::new(Vec::new()));
    let shared = list.clone();
    let ask = move || io::Result::Ok(shared.lock().clone());
    let config = config_for(Discovery::Custom(Arc::new(ask)));
    (list, Config { refresh_interval: Some(ms(10)), ..config })
}

fn a_sender_may_start_before_any_node_exists(driver: Driver) {
    let ((list, config), server) = (registry(), TestServer::start());
    assert_says(&driver.refusal(config.clone()), "empty");
    let sender = driver.start(Config { require_nodes: false, ..config });
    let receipt = sender.stream("s").send_tracked(b"x").unwrap();
    *list.lock() = addresses([&server]);
    receipt.wait().unwrap();
}

fn a_node_that_joins_gets_its_share(driver: Driver) {
    let ((list, config), servers) = (registry(), [(); 3].map(|()| TestServer::start()));
    *list.lock() = addresses(&servers[..1]);
    let sender = driver.start(Config { batch_records: 1, ..config });
    let shares = |count| {
        let before = servers.each_ref().map(|server| server.stored().len());
        sender.stream("s").send_all(records(0..count)).unwrap();
        sender.flush().unwrap();
        [0, 1, 2].map(|index| servers[index].stored().len() - before[index])
    };
    assert_eq!(shares(6), [6, 0, 0]);
    *list.lock() = addresses(&servers);
    wait_until(|| sender.stats().active_nodes == 3);
    assert_eq!(shares(6), [2, 2, 2]);
    *list.lock() = addresses(&servers[1..]);
    servers[0].wait_until(|left| left.open() == 0);
    assert_eq!(shares(6), [0, 3, 3]);
}
