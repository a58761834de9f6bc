//! The attribute keys that the protocol gives a meaning.

macro_rules! keys {
    ($($name:ident = $text:literal: $doc:literal,)*) => {
        $(#[doc = $doc] pub const $name: &str = $text;)*
    };
}

keys! {
    GROUP = "groupId": "The group's name.",
    STREAM = "streamId": "The stream's name; optional on TCP.",
    DATA_TIME = "dt": "Data time of a text frame, in Unix milliseconds.",
    COUNT = "cnt": "Record count of a text frame.",
    COMPRESSION = "cp": "Any value that is not blank marks a text frame's body as snappy.",
    MESSAGE_ID = "messageId": "Request id of a text frame, a signed 32-bit decimal (Java).",
    MID = "mid": "Request id of a text frame (Go, C++).",
    WID = "wid": "The Go worker that awaits the reply.",
    SID = "sid": "Sequence id (Go, C++). Nothing deduplicates on it.",
    SENT_TIME = "rtms": "Time of sending, in Unix milliseconds.",
    RECEIVED_TIME = "rt": "Time of arrival, in Unix milliseconds.",
    SDK_VERSION = "sdkVersion": "The Java SDK's version.",
    MESSAGE_UUID = "msgUUID": "The caller's own id for a frame (Java).",
    IS_ACK = "isAck": "`false` asks for no reply.",
    PROXY_SEND = "proxySend": "`true` asks for the reply once the broker has the frame.",
    SYNC_SEND = "syncSend": "The same as `proxySend`.",
    PARTITION_KEY = "partitionKey": "Frames with the same value share a partition.",
    SERVER_IP = "dpIp": "The answering server's address.",
    ERROR_CODE = "errCode": "A [`Code`](crate::Code), in a reply that refuses.",
    ERROR_TEXT = "errMsg": "The reason, in a reply that refuses.",
    USER = "_userName": "Whose key encrypted the body, or whose secret signed the heartbeat.",
    KEY_VERSION = "_encyVersion": "The version of the RSA key.",
    WRAPPED_KEY = "_encyAesKey": "The AES key, wrapped with RSA.",
    CLIENT_IP = "_clientIP": "The signer's address.",
    TIMESTAMP = "_timeStamp": "The time of signing, in Unix milliseconds.",
    NONCE = "_nonce": "A random number under the signature.",
    SIGNATURE = "_signature": "HMAC-SHA1 of user, timestamp and nonce.",
    PRODUCER = "dpProducer": "[`Origin::producer`](crate::Origin::producer), as 32 hex digits.",
    LANE = "dpLane": "[`Origin::lane`](crate::Origin::lane).",
    SEQ = "dpSeq": "[`Origin::seq`](crate::Origin::seq).",
    AFTER = "dpAfter": "[`Origin::after`](crate::Origin::after).",
    FROM = "dpFrom": "[`Origin::from`](crate::Origin::from).",
    MARK = "dpMark": "In a reply, the highest `dpSeq` stored for the request's producer and lane.",
}

/// Whether a caller is barred from setting `key`: the Java SDK's list, and the keys that would
/// change how this implementation acknowledges or deduplicates.
pub fn is_reserved(key: &str) -> bool {
    #[rustfmt::skip]
    const RESERVED: &[&str] = &[
        GROUP, STREAM, DATA_TIME, COUNT, COMPRESSION, MESSAGE_ID, SID, SENT_TIME, SDK_VERSION,
        MESSAGE_UUID, IS_ACK, PROXY_SEND, SYNC_SEND, ERROR_CODE, ERROR_TEXT, USER, KEY_VERSION,
        WRAPPED_KEY, CLIENT_IP, TIMESTAMP, NONCE, SIGNATURE, PRODUCER, LANE, SEQ, AFTER, FROM, MARK,
        "mt", "m", "t", "NodeIP", "_file_status_check", "_secretId",
    ];
    RESERVED.contains(&key)
}
