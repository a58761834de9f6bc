//! A client's byte stream, through a server session.
//!
//! What the session accepts must be fit to store, and every reply must reach its sender with the
//! meaning that it was given.

#![no_main]

use dp_core::session::{self, Answer, Context, Damage, Data, Directory, Input, Outcome, Response};
use dp_core::session::{Rules, Session, Step};
use dp_core::{Instant, sender};
use dp_proto::{Attrs, Code, Origin, Reply, key, next_frame};

const ADDRESS: &str = "10.0.0.1";

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    // Nearly every change to a frame breaks its length, so the input is tried as one frame too.
    let rest = stream.get(4..).unwrap_or_default();
    serve(&[&(rest.len() as u32).to_be_bytes(), rest].concat());
    serve(stream);
});

struct Tables;

impl Directory for Tables {
    fn names(&self, group: u16, stream: u16) -> Result<(&str, Option<&str>), Code> {
        (group < 16).then_some(("g", (stream > 0).then_some("s"))).ok_or(Code::UNKNOWN_NUMBER)
    }

    fn verify(&self, attrs: Attrs<'_>) -> Option<bool> {
        Some(attrs.get(key::SIGNATURE).is_some())
    }
}

fn serve(mut stream: &[u8]) {
    let rules = Rules { require_signature: stream.len() % 16 == 1, ..Rules::default() };
    let mut now = Instant(u32::MAX - 1000);
    let (mut session, mut scratch) = (Session::new(now), [0; session::SCRATCH_LEN]);
    while let Ok(Some((frame, rest))) = next_frame(stream, 512 * 1024) {
        (stream, now) = (rest, now + 300);
        let context =
            Context { rules: &rules, directory: &Tables, address: ADDRESS, now, unix_ms: 1 };
        match session.handle_frame(frame, &context, &mut scratch) {
            Step::Heartbeat(reply) => {
                let mut out = vec![0; frame.len() + 2];
                let len = reply.encode(&mut out).expect("a heartbeat's reply fits");
                assert_eq!(Reply::decode(&out[..len]), Ok(reply));
            }
            Step::Data(mut data) => {
                let outcome = store(&data);
                session.handle_deferred(&mut data.ticket);
                answer(&mut session, Answer { ticket: data.ticket, echo: data.echo, outcome }, now);
            }
            Step::Refused(refused) => answer(&mut session, refused, now),
            Step::Stop => assert!(session.poll_close(&rules, now).is_some()),
        }
        assert_eq!(session.pending(), 0);
        session.handle_status(Input::Empty, false, now);
        if rest.len() % 16 == 2 {
            session.handle_drain(now);
        }
    }
    let deadline = session.poll_timeout(&rules).expect("no connection is kept for ever");
    assert!(session.poll_close(&rules, deadline).is_some());
}

fn store(data: &Data<'_>) -> Outcome<'static> {
    let head = &data.head;
    assert!(!head.group.is_empty());
    assert!(head.group.len().max(head.stream.len()) <= session::MAX_NAME_LEN);
    assert_eq!(Origin::parse(head.attrs), Ok(head.origin), "stored attributes are well-formed");
    assert_eq!(head.attrs.get(key::GROUP), Some(head.group.as_bytes()));
    assert_eq!(head.attrs.get(key::STREAM).unwrap_or_default(), head.stream.as_bytes());

    let opened = match head.compressed {
        _ if data.encrypted.is_some() => Err(Damage::NoKey),
        true => dp_fuzz::expand(data.body).ok_or(Damage::NotSnappy),
        false => Ok(data.body.to_vec()),
    };
    match data.check(opened.as_deref().map_err(|damage| *damage)) {
        Ok(_) => Outcome { refusal: None, mark: head.origin.map(|origin| origin.seq) },
        Err(refusal) => refusal.into(),
    }
}

fn answer(session: &mut Session, answer: Answer<'_>, now: Instant) {
    if session.handle_answer(&answer, now) == Response::Reply {
        let mut out = vec![0; answer.max_len(ADDRESS)];
        let len = answer.encode(ADDRESS, &mut out).expect("a reply fits its max_len");
        let heard = sender::Answer::of(&Reply::decode(&out[..len]).expect("a valid reply"));
        assert_eq!(heard.error, answer.outcome.refusal.map(|refusal| refusal.code));
        assert_eq!(heard.mark, answer.outcome.mark);
    }
}
