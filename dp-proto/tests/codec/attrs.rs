//! The attribute grammar.

use dp_proto::{AckMode, AttrError, Attrs, Code, Origin};

fn strict(text: &str) -> Result<Vec<(&str, &str)>, AttrError> {
    let mut pairs = Vec::new();
    Attrs(text.as_bytes()).visit(|key, value| pairs.push((key, value))).map(|()| pairs)
}

#[test]
fn white_space_goes_round_a_pair_and_stays_beside_the_equals_sign() {
    assert_eq!(strict(" a=1 & k = v &e=").unwrap(), [("a", "1"), ("k ", " v"), ("e", "")]);
    assert_eq!(strict("city=深圳").unwrap(), [("city", "深圳")]);
    assert_eq!(strict("").unwrap(), []);
}

#[test]
fn broken_pairs_are_named() {
    for text in ["a", "a=1&", "&a=1", "a=b=c", "a=1&&b=2", " "] {
        assert_eq!(strict(text), Err(AttrError::NotAPair), "{text:?}");
    }
    assert_eq!(strict("a=1& a=2"), Err(AttrError::RepeatedKey));
    let many: Vec<_> = (0..257).map(|n| format!("k{n}=")).collect();
    assert_eq!(strict(&many.join("&")), Err(AttrError::TooMany));
    assert_eq!(Attrs(b"a=\xff").visit(|_, _| ()), Err(AttrError::NotUtf8));
}

#[test]
fn a_callers_pair_cannot_change_the_frame() {
    assert_eq!(Attrs::check_pair("region", ""), Ok(()));
    assert_eq!(Attrs::check_pair("isAck", "false"), Err(AttrError::Reserved));
    assert_eq!(Attrs::check_pair(" isAck", "false"), Err(AttrError::Padded));
    assert_eq!(Attrs::check_pair("a", "1&dpSeq"), Err(AttrError::Separator));
    assert_eq!(Attrs::check_pair("", "1"), Err(AttrError::Empty));
}

#[test]
fn ack_modes_follow_the_stock_server() {
    let mode = AckMode::from_values;
    assert_eq!(mode(Some("FALSE"), None, None), Ok(AckMode::None));
    assert_eq!(mode(None, None, Some("true")), Ok(AckMode::Sink));
    assert_eq!(mode(Some("false"), None, Some("true")), Err(Code(150)));
    assert_eq!(mode(Some("false"), Some("true"), None), Err(Code(151)));
}

#[test]
fn half_an_origin_is_an_error_and_none_is_not() {
    assert_eq!(Origin::parse(Attrs(b"groupId=g")), Ok(None));
    assert_eq!(Origin::parse(Attrs(b"dpProducer=1&dpLane=0&dpSeq=1")), Err(AttrError::BadOrigin));
}
