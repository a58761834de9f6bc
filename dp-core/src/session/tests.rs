extern crate std;

use std::vec;
use std::vec::Vec;

use dp_proto::{BinaryFrame, Ext, Flags, TextFrame, TextType};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const RULES: Rules = Rules { idle: 10_000, frame_time: 3000, require_signature: false };
/// Every test crosses the clock's wrap.
const START: Instant = Instant(u32::MAX - 100);

const CPP: &str = "groupId=g&streamId=s";
const JAVA: &str = "groupId=g&sdkVersion=2.5.0";
const GO: &str = "groupId=g&mid=m1&wid=3";
const DP: &str = "groupId=g&sdkVersion=dp";

fn context(now: Instant) -> Context<'static> {
    Context { rules: &RULES, directory: &(), address: "10.0.0.1", now, unix_ms: 5000 }
}

fn encode(request: Request<'_>) -> Vec<u8> {
    let mut wire = vec![0; 70_000];
    let len = request.encode(&mut wire).unwrap();
    wire[..len].to_vec()
}

fn binary(attrs: &str) -> BinaryFrame<'_> {
    BinaryFrame { body: b"\0\0\0\x01x", attrs: Attrs(attrs.as_bytes()), ..BinaryFrame::default() }
}

fn text(attrs: &str) -> Vec<u8> {
    let (kind, flags, attrs) = (TextType::Lines, Flags::default(), Attrs(attrs.as_bytes()));
    encode(Request::Text(TextFrame { kind, flags, body: b"x", attrs }))
}

/// Gives a frame `outcome`, unless the session refuses it first. Returns the reply's attributes.
fn exchange(
    session: &mut Session,
    wire: &[u8],
    outcome: Outcome<'_>,
    now: Instant,
) -> Option<Vec<u8>> {
    let mut scratch = vec![0; SCRATCH_LEN];
    let answer = match session.handle_frame(wire, &context(now), &mut scratch) {
        Step::Data(data) => Answer { ticket: data.ticket, echo: data.echo, outcome },
        Step::Refused(answer) => answer,
        _ => return None,
    };
    (session.handle_answer(&answer, now) == Response::Reply).then(|| {
        let mut out = vec![0; answer.max_len("10.0.0.1")];
        let len = answer.encode("10.0.0.1", &mut out).unwrap();
        match Reply::decode(&out[..len]).unwrap() {
            Reply::Text(reply) => reply.attrs.0.to_vec(),
            Reply::Binary(reply) => reply.attrs.0.to_vec(),
            other => panic!("{other:?}"),
        }
    })
}

fn session_of(attrs: &str) -> Session {
    let mut session = Session::new(START);
    exchange(&mut session, &text(attrs), Outcome::STORED, START).unwrap();
    session
}

fn reason(session: &Session, after: Millis) -> Option<Reason> {
    session.poll_close(&RULES, START + after).map(|close| close.reason)
}

#[test]
fn only_clients_that_read_codes_get_them() {
    let full = Refusal::of(Code::FULL).into();
    for attrs in [JAVA, GO, DP, "groupId=g&messageId=1"] {
        let mut session = Session::new(START);
        let reply = exchange(&mut session, &text(attrs), full, START).unwrap();
        assert_eq!((Attrs(&reply).error(), reason(&session, 0)), (Some(Code::FULL), None));
    }
    let mut session = Session::new(START);
    assert_eq!(exchange(&mut session, &text(CPP), full, START), None);
    assert_eq!(reason(&session, 0), Some(Reason::Refused(Code::FULL)));
}

#[test]
fn neither_the_request_nor_the_text_can_hide_a_refusal() {
    let refusal = Refusal { code: Code::FULL, text: "a&errCode=0" };
    let wire = text("groupId=g&errCode=0&messageId=-7");
    let reply = exchange(&mut Session::new(START), &wire, refusal.into(), START).unwrap();
    assert_eq!(reply, b"dpIp=10.0.0.1&errCode=114&errMsg=a+errCode:0&messageId=-7");
}

#[test]
fn a_reply_to_our_own_sender_holds_only_the_mark() {
    let outcome = Outcome { refusal: None, mark: Some(9) };
    let wire = encode(Request::Binary(binary(DP)));
    assert_eq!(exchange(&mut Session::new(START), &wire, outcome, START).unwrap(), b"dpMark=9");
}

#[test]
fn stored_attributes_gain_names_and_the_hop_and_lose_the_key() {
    let flags = Flags { encrypted: true, ..Flags::default() };
    let frame = binary("bid=g&tid=s&_encyAesKey=k&a=b");
    let wire =
        encode(Request::Binary(BinaryFrame { flags, ext: Ext::NAMED | Ext::TRACE, ..frame }));
    let mut scratch = [0; 200];
    let step = Session::new(START).handle_frame(&wire, &context(START), &mut scratch);
    let Step::Data(data) = step else { panic!("{step:?}") };
    let expected = "groupId=g&streamId=s&bid=g&tid=s&a=b&node2ip=10.0.0.1&rtime2=5000";
    assert_eq!(data.head.attrs.0, expected.as_bytes());
    assert_eq!(data.head.time_ms, 5000);
    assert_eq!(data.check(Err(Damage::WrongKey)), data.check(Ok(b"\0\0\0\x09x")));
}

#[test]
fn each_kind_of_silence_has_its_deadline() {
    for (input, writing, due, expected) in [
        (Input::Empty, false, 10_000, Reason::Idle),
        (Input::Partial, false, 3000, Reason::HalfSent),
        (Input::Paused, true, 3000, Reason::NotReading),
    ] {
        let mut session = Session::new(START);
        session.handle_status(input, writing, START);
        assert_eq!(session.poll_timeout(&RULES), Some(START + due));
        assert_eq!((reason(&session, due - 1), reason(&session, due)), (None, Some(expected)));
    }
    let mut paused = Session::new(START);
    paused.handle_status(Input::Paused, false, START);
    assert_eq!(paused.poll_timeout(&RULES), None);
}

#[test]
fn a_trickle_does_not_extend_a_frame_but_a_whole_frame_does() {
    let mut session = Session::new(START);
    session.handle_status(Input::Partial, false, START);
    session.handle_status(Input::Partial, false, START + 2000);
    assert_eq!(session.poll_timeout(&RULES), Some(START + 3000));
    exchange(&mut session, &text(CPP), Outcome::STORED, START + 2500);
    session.handle_status(Input::Partial, false, START + 2500);
    assert_eq!(session.poll_timeout(&RULES), Some(START + 5500));
}

#[test]
fn a_deferred_frame_keeps_its_connection() {
    let mut session = Session::new(START);
    let wire = text(DP);
    let Step::Data(mut data) = session.handle_frame(&wire, &context(START), &mut []) else {
        panic!("not data")
    };
    session.handle_deferred(&mut data.ticket);
    assert_eq!(reason(&session, 60_000), None);
    session.handle_stop(Reason::Finished, START);
    assert_eq!(reason(&session, 0), None);
    let answer = Answer { ticket: data.ticket, echo: data.echo, outcome: Outcome::STORED };
    assert_eq!(session.handle_answer(&answer, START), Response::Reply);
    assert_eq!(reason(&session, 0), Some(Reason::Finished));
}

#[test]
fn a_drain_tells_java_and_then_resets_it_in_mid_request() {
    let [mut java, mut cpp] = [JAVA, CPP].map(session_of);
    java.handle_drain(START);
    cpp.handle_drain(START);
    assert_eq!((reason(&java, 0), reason(&cpp, 0)), (None, Some(Reason::Draining)));
    let reply = exchange(&mut java, &text(JAVA), Outcome::STORED, START + 1).unwrap();
    assert_eq!(Attrs(&reply).error(), Some(Code::DRAINING));

    let later = START + DRAIN_NOTICE;
    assert_eq!(exchange(&mut java, &text(JAVA), Outcome::STORED, later), None);
    assert_eq!(
        java.poll_close(&RULES, later),
        Some(Close { reason: Reason::Draining, reset: true })
    );
}

#[test]
fn new_keys_are_limited_by_the_second() {
    let mut session = Session::new(START);
    let mut allowed = |at| (0..300).filter(|_| session.handle_new_key(START + at).is_ok()).count();
    assert_eq!([0, 999, 1000].map(&mut allowed), [16, 0, 16]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// `exchange` panics unless the reply fits its stated size and decodes.
    #[test]
    fn any_attributes_get_a_reply_that_shows_the_refusal(
        attrs in "((groupId|wid|mid|messageId|errCode|dpProducer|k|é)?=?[a-z0-9 ]{0,40}&?){0,8}",
        reason in ".{0,500}",
    ) {
        let refusal = Some(Refusal { code: Code::UNKNOWN, text: &reason });
        let outcome = Outcome { refusal, mark: Some(u64::MAX) };
        for wire in [text(&attrs), encode(Request::Binary(binary(&attrs)))] {
            let reply = exchange(&mut session_of(GO), &wire, outcome, START).unwrap();
            prop_assert!(Attrs(&reply).error().is_some());
        }
    }
}
