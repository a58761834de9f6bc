//! TLS toward a collector, and HTTPS toward the Manager.

use dp_uring::testing::{Action, TestServer};
use dp_uring::{ClientTls, Config, Discovery, Manager, ServerTls};

use crate::pki::Authority;
use crate::rig::*;
use crate::web::{Web, listing};

on_all!(
    records_travel_over_tls_and_through_a_reconnect,
    each_side_is_verified,
    the_managers_certificate_is_verified,
);

fn trusting(authority: &Authority) -> ClientTls {
    ClientTls { ca: authority.certificate(), server_name: None, identity: None }
}

fn records_travel_over_tls_and_through_a_reconnect(driver: Driver) {
    let authority = Authority::new();
    let tls = ServerTls { identity: authority.issue("127.0.0.1"), client_ca: None };
    let server = TestServer::start_with(|config| config.tls = Some(tls));
    server.keep_marks();
    server.script([Action::Ack, Action::StoreAndCut]);
    let sender = driver.start(Config { tls: Some(trusting(&authority)), ..config_to(&server) });
    let mut sent: Vec<_> = (0..2000).map(|number| noise(1000, number)).collect();
    sent.push(noise(1 << 20, 0));
    sender.stream("s").send_all(&sent).unwrap();
    sender.close(PATIENCE).unwrap();
    assert!(server.stored() == sent && server.accepted() == 2);
}

fn each_side_is_verified(driver: Driver) {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let client_ca = Some(authority.certificate());
    let tls = ServerTls { identity: authority.issue("collector.test"), client_ca };
    let server = TestServer::start_with(|config| config.tls = Some(tls));
    let (server_name, identity) = (Some("collector.test".into()), Some(authority.issue("client")));
    let good = ClientTls { server_name, identity, ..trusting(&authority) };
    for tls in [
        Some(ClientTls { ca: stranger.certificate(), ..good.clone() }),
        Some(ClientTls { server_name: None, ..good.clone() }),
        Some(ClientTls { identity: None, ..good.clone() }),
        Some(ClientTls { identity: Some(stranger.issue("client")), ..good.clone() }),
        None,
    ] {
        let sender = driver.start(Config { tls, ..config_to(&server) });
        sender.send("g", "s", b"must not arrive").unwrap();
        wait_until(|| sender.stats().connection_failures >= 2);
        assert_eq!(sender.close(ms(0)).unwrap_err().records, 1);
    }
    let missing = ClientTls { ca: "no-such-ca.pem".into(), ..good.clone() };
    assert_says(
        &driver.refusal(Config { tls: Some(missing), ..config_to(&server) }),
        "no-such-ca.pem",
    );
    driver
        .start(Config { tls: Some(good), ..config_to(&server) })
        .stream("s")
        .send_wait(b"x")
        .unwrap();
    assert_eq!(server.stored(), [b"x"]);
}

fn the_managers_certificate_is_verified(driver: Driver) {
    let (authority, stranger, server) = (Authority::new(), Authority::new(), TestServer::start());
    let config = |web: &Web, ca: Option<&Authority>| {
        let mut manager = Manager::new(web.url(), "g");
        manager.service.ca = ca.map(Authority::certificate);
        config_for(Discovery::Manager(manager))
    };
    let web = Web::start_tls(authority.issue("127.0.0.1"), listing([&server]));
    let misnamed = Web::start_tls(authority.issue("another.test"), listing([&server]));
    for (web, ca) in [(&web, None), (&web, Some(&stranger)), (&misnamed, Some(&authority))] {
        assert_says(&driver.refusal(config(web, ca)), "certificate");
        assert!(web.requests().is_empty());
    }
    driver.start(config(&web, Some(&authority))).stream("s").send_wait(b"x").unwrap();
}
