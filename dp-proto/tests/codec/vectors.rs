//! Loads the captures in `tests/vectors`, for this crate's tests and the server's.

use serde_json::Value;

/// The vectors of one file, which must have exactly `count`.
pub(crate) fn load(file: &str, count: usize) -> Vec<Value> {
    let path = format!("{}/../dp-proto/tests/vectors/{file}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let vectors: Vec<Value> = text.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    assert_eq!(vectors.len(), count);
    vectors
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub(crate) fn bytes(hex: &Value) -> Vec<u8> {
    hex::decode(text(hex)).unwrap()
}

pub(crate) fn list(hexes: &Value) -> Vec<Vec<u8>> {
    hexes.as_array().unwrap().iter().map(bytes).collect()
}

/// The records that an SDK puts on the wire for its caller's.
pub(crate) fn as_sent(vector: &Value, mut records: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    if text(&vector["producer"]).to_lowercase().starts_with("go") {
        records.iter_mut().for_each(|record| _ = record.pop_if(|byte| *byte == b'\n'));
    }
    records.retain(|record| !record.is_empty());
    if vector["options"]["msg_type"] == 4 { vec![records.concat()] } else { records }
}

/// What `encode` writes into a buffer that is large enough.
pub(crate) fn encoded(
    encode: impl FnOnce(&mut [u8]) -> Result<usize, dp_proto::TooLong>,
) -> Vec<u8> {
    let mut out = vec![0; 1 << 16];
    let len = encode(&mut out).unwrap();
    out.truncate(len);
    out
}
