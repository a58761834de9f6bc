//! TLS, against rustls's own blocking client.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use dp_uring::server::Config;
use dp_uring::{Identity, Io, ServerTls};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::client::{Client, DP, PING, frame};
use crate::pki::Authority;
use crate::rig::Rig;

fn serve(authority: &Authority, clients: Option<&Authority>) -> impl FnOnce(&mut Config) {
    let client_ca = clients.map(Authority::certificate);
    let tls = ServerTls { identity: authority.issue("collector"), client_ca };
    |config| config.tls = Some(tls)
}

fn connect(rig: &Rig, trusted: &Authority, own: Option<Identity>) -> Client<impl Read + Write> {
    let certificate = |path| CertificateDer::from_pem_file(path).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate(trusted.certificate())).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let builder = builder.with_root_certificates(roots);
    let config = match own {
        None => builder.with_no_client_auth(),
        Some(own) => {
            let key = PrivateKeyDer::from_pem_file(own.key).unwrap();
            builder.with_client_auth_cert(vec![certificate(own.certificate)], key).unwrap()
        }
    };
    let session = ClientConnection::new(config.into(), "collector".try_into().unwrap());
    Client(StreamOwned::new(session.unwrap(), rig.connect().0))
}

on_both!(
    frames_of_every_size_pass_through_tls_and_a_stall,
    a_client_certificate_is_demanded_when_there_is_an_authority_for_it,
    plain_and_silent_clients_of_a_tls_port_are_closed,
);

fn frames_of_every_size_pass_through_tls_and_a_stall(io: Io) {
    let authority = Authority::new();
    let rig = Rig::start_with(io, serve(&authority, None));
    let mut client = connect(&rig, &authority, None);
    client.send(&frame(DP, "blocked", 0, b"first")).send(&frame(DP, "s", 1, b"second"));
    rig.wait_for(|stats| stats.stalled == 1);
    rig.unblock();
    assert_eq!([client.reply().outcome(), client.reply().outcome()], [(0, None), (1, None)]);
    assert_eq!(rig.take().len(), 2);
    for len in [1, 16_384, 1 << 20] {
        assert_eq!(client.ask(&frame(DP, "s", 2, &vec![7; len])), None);
        assert!(rig.take_records() == [vec![7; len]]);
    }
}

fn a_client_certificate_is_demanded_when_there_is_an_authority_for_it(io: Io) {
    let (authority, clients) = (Authority::new(), Authority::new());
    let rig = Rig::start_with(io, serve(&authority, Some(&clients)));
    for own in [None, Some(authority.issue("stranger"))] {
        let mut client = connect(&rig, &authority, own);
        let _ = client.0.write_all(&frame(DP, "s", 1, b"x"));
        client.assert_closed();
    }
    connect(&rig, &authority, Some(clients.issue("sender"))).ping();
    assert!(rig.take().is_empty());
}

fn plain_and_silent_clients_of_a_tls_port_are_closed(io: Io) {
    let authority = Authority::new();
    let rig = Rig::start_with(io, |config| {
        serve(&authority, None)(config);
        config.limits.frame_time = Duration::from_secs(1);
    });
    let (mut silent, mut plain, mut alert) = (rig.connect(), rig.connect(), Vec::new());
    let _ = plain.send(PING).0.read_to_end(&mut alert);
    assert_eq!(alert.first(), Some(&21), "a TLS alert");
    silent.assert_closed();
    rig.wait_for(|stats| (stats.malformed, stats.timed_out) == (1, 1));
}

#[test]
fn a_key_of_another_certificate_is_named() {
    let authority = Authority::new();
    let identity = Identity { key: authority.issue("other").key, ..authority.issue("collector") };
    let tls = Some(ServerTls { identity, client_ca: None });
    let error = Rig::try_start(Io::Auto, |config| config.tls = tls).err().unwrap();
    assert!(error.contains("other.key"), "{error}");
}
