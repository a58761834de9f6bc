//! The attributes that a server acts on, picked out in one pass.

use dp_proto::{AttrError, Attrs, key};

use super::{Client, Refusal};

/// What C++ calls the ids when its `extend_report` option is on.
const OLD_GROUP: &str = "bid";
const OLD_STREAM: &str = "tid";
pub(super) const HOP_ADDRESS: &str = "node2ip";
pub(super) const HOP_TIME: &str = "rtime2";

#[derive(Default)]
pub(super) struct Known<'a> {
    pub(super) group: Option<&'a str>,
    pub(super) stream: Option<&'a str>,
    pub(super) old_group: Option<&'a str>,
    pub(super) old_stream: Option<&'a str>,
    pub(super) data_time: Option<&'a str>,
    pub(super) compression: Option<&'a str>,
    pub(super) partition_key: Option<&'a str>,
    pub(super) is_ack: Option<&'a str>,
    pub(super) proxy_send: Option<&'a str>,
    pub(super) sync_send: Option<&'a str>,
    /// In the order of [`dp_proto::Origin::KEYS`].
    pub(super) origin: [Option<&'a str>; 5],
    pub(super) traced: bool,
    /// Whether a reply that quoted the attributes would be misread, or too long.
    pub(super) unquotable: bool,
    sdk_version: Option<&'a str>,
    go_worker: bool,
    not_cpp: bool,
}

impl<'a> Known<'a> {
    /// After an error, the pairs that make sense are known all the same: they tell how to refuse.
    #[inline]
    pub(super) fn read(&mut self, attrs: Attrs<'a>) -> Result<(), Refusal<'static>> {
        let result = match attrs.0.len() {
            ..=Attrs::MAX_LEN => attrs.visit(|key, value| self.note(key, value)),
            _ => Err(AttrError::TooMany),
        };
        result.map_err(|error| self.salvage(attrs, error))
    }

    #[cold]
    fn salvage(&mut self, attrs: Attrs<'a>, error: AttrError) -> Refusal<'static> {
        for (key, value) in attrs.pairs() {
            if let (Ok(key), Ok(value)) = (str::from_utf8(key), str::from_utf8(value)) {
                self.note(key, value);
            }
        }
        self.unquotable = true;
        Refusal::of_attrs(error)
    }

    #[inline]
    fn note(&mut self, key: &str, value: &'a str) {
        let value = Some(value);
        match key {
            key::GROUP => self.group = value,
            key::STREAM => self.stream = value,
            OLD_GROUP => self.old_group = value,
            OLD_STREAM => self.old_stream = value,
            key::DATA_TIME => self.data_time = value,
            key::COMPRESSION => self.compression = value,
            key::PARTITION_KEY => self.partition_key = value,
            key::IS_ACK => self.is_ack = value,
            key::PROXY_SEND => self.proxy_send = value,
            key::SYNC_SEND => self.sync_send = value,
            key::PRODUCER => self.origin[0] = value,
            key::LANE => self.origin[1] = value,
            key::SEQ => self.origin[2] = value,
            key::AFTER => self.origin[3] = value,
            key::FROM => self.origin[4] = value,
            key::SDK_VERSION => self.sdk_version = value,
            key::WID => self.go_worker = true,
            key::MESSAGE_ID | key::SENT_TIME => self.not_cpp = true,
            HOP_ADDRESS | HOP_TIME => self.traced = true,
            key::ERROR_CODE | key::ERROR_TEXT | key::MARK => self.unquotable = true,
            _ => {}
        }
    }

    #[inline]
    pub(super) fn client(&self) -> Client {
        let asks = self.is_ack.or(self.proxy_send).or(self.sync_send).is_some();
        match self.sdk_version {
            _ if self.origin[0].is_some() => Client::Dp,
            Some(version) if version.starts_with("dp") => Client::Dp,
            Some(_) => Client::Java,
            None if self.go_worker => Client::Go,
            None if self.not_cpp || asks => Client::Other,
            None => Client::Unknown,
        }
    }
}
