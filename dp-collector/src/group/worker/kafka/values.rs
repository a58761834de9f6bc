//! The records in a Kafka message, in each form that a collector or a stock DataProxy writes.

use std::borrow::Cow;
use std::sync::Arc;

use dp_proto::{Attrs, Layout, inlong_msg, key, parse_number};
use rdkafka::message::{Headers, Message, OwnedMessage};

use crate::group::BoxError;
use crate::group::worker::Shared;
use crate::group::worker::batch::{Buffers, Packed, unpack};
use crate::group::worker::pipeline::{Chunk, Step};

/// Messages of one partition, in order.
pub(super) struct Values {
    pub(super) messages: Vec<OwnedMessage>,
    pub(super) shared: Arc<Shared>,
}

impl Chunk for Values {
    fn expand(&self, at: usize, into: &mut Buffers) -> Option<Step> {
        let message = self.messages.get(at)?;
        let value = Value { message, shared: &self.shared };
        // Like InLong Sort, this takes a message without the header for an InLongMsg.
        let result = match value.header("version") {
            b"0" => value.bare(into),
            b"1" => value.protobuf(into),
            _ => value.inlong_msg(into),
        };
        let (offset, failure) = (value.offset(), result.err().map(|error| error.to_string()));
        Some(Step { next: at + 1, offsets: offset..offset + 1, failure })
    }
}

struct Value<'a> {
    message: &'a OwnedMessage,
    shared: &'a Shared,
}

impl Value<'_> {
    fn inlong_msg(&self, into: &mut Buffers) -> Result<(), BoxError> {
        for part in inlong_msg::groups(self.payload())? {
            let part = part?;
            let text = match str::from_utf8(part.attrs.0) {
                Ok(text) => Cow::Borrowed(text),
                Err(_) => Cow::Owned(part.attrs.to_string()),
            };
            let attrs = Attrs(text.as_bytes());
            let name = |key, number: Option<u16>| match (attrs.get(key), number) {
                (None, Some(number)) => Cow::Owned(number.to_string()),
                (name, _) => String::from_utf8_lossy(name.unwrap_or_default()),
            };
            let (group, stream) = part.numbers.unzip();
            let (group, stream) = (name(key::GROUP, group), name(key::STREAM, stream));
            let Some(frame) = self.frame(&group, &stream, part.time_ms) else { continue };
            let frame =
                Packed { attrs: attrs.0, body: part.data, compressed: part.compressed, ..frame };
            let split = into.add(&frame, |splitter| {
                let records = part.records(splitter.plain);
                splitter.keep(records)
            });
            // A stock DataProxy stores a body without looking at it. What follows is no record.
            if let Err(error) = split? {
                let (topic, partition) = (self.message.topic(), self.message.partition());
                tracing::warn!("{topic}/{partition} at offset {}: {error}", self.offset());
            }
        }
        Ok(())
    }

    /// One record as the value, and all else in headers.
    fn bare(&self, into: &mut Buffers) -> Result<(), BoxError> {
        let [group, stream] = [key::GROUP, key::STREAM].map(|key| self.text(key));
        let time_ms = parse_number(self.header(key::DATA_TIME));
        let Some(frame) = self.frame(&group, &stream, time_ms) else { return Ok(()) };
        let frame = Packed { attrs: self.header("attrs"), ..frame };
        add_record(frame, self.payload(), self.header("recordAttrs"), into)
    }

    /// What a stock DataProxy makes of requests in its protobuf protocol.
    fn protobuf(&self, into: &mut Buffers) -> Result<(), BoxError> {
        let compressed = match &*self.text("compressType") {
            "INLONG_SNAPPY" => true,
            "INLONG_NO_COMPRESS" => false,
            other => return Err(format!("{other:?} is an unknown compression").into()),
        };
        let mut plain = Vec::new();
        unpack(self.payload(), compressed, &mut plain, 0)?;
        let [group, stream] = ["inlongGroupId", "inlongStreamId"].map(|key| self.text(key));
        for event in <Events as prost::Message>::decode(&*plain)?.events {
            let Some(frame) = self.frame(&group, &stream, event.time_ms.try_into().ok()) else {
                break;
            };
            // A pair that attribute text cannot hold would come out as other pairs.
            let fits = |pair: &&Pair| !pair.key.contains(['&', '=']) && !pair.value.contains('&');
            let pairs =
                event.pairs.iter().filter(fits).map(|it| format!("{}={}", it.key, it.value));
            add_record(frame, &event.body, pairs.collect::<Vec<_>>().join("&").as_bytes(), into)?;
        }
        Ok(())
    }

    /// A frame with no attributes or body yet, unless the worker does not read this stream.
    fn frame<'b>(
        &self,
        group: &'b str,
        stream: &'b str,
        time_ms: Option<u64>,
    ) -> Option<Packed<'b>> {
        let streams = &self.shared.config.streams;
        let wanted = streams.is_empty() || streams.iter().any(|it| it.matches(group, stream));
        let produced = || self.message.timestamp().to_millis()?.try_into().ok();
        let (time_ms, offset) = (time_ms.or_else(produced).unwrap_or(0), self.offset());
        let (attrs, body, compressed) = Default::default();
        wanted.then_some(Packed {
            group,
            stream,
            attrs,
            time_ms,
            offset,
            step: 0,
            body,
            compressed,
        })
    }

    fn offset(&self) -> u64 {
        self.message.offset().cast_unsigned()
    }

    fn payload(&self) -> &[u8] {
        self.message.payload().unwrap_or_default()
    }

    fn header(&self, key: &str) -> &[u8] {
        let headers = self.message.headers().into_iter().flat_map(Headers::iter);
        headers
            .filter(|header| header.key == key)
            .find_map(|header| header.value)
            .unwrap_or_default()
    }

    fn text(&self, key: &str) -> Cow<'_, str> {
        String::from_utf8_lossy(self.header(key))
    }
}

fn add_record(
    frame: Packed<'_>,
    data: &[u8],
    attrs: &[u8],
    into: &mut Buffers,
) -> Result<(), BoxError> {
    let length = |item: &[u8]| (item.len() as u32).to_be_bytes();
    let body = [&length(data), data, &length(attrs), attrs].concat();
    let split = into.add(&Packed { body: &body, ..frame }, |splitter| {
        let records = Layout::WithAttrs.records(splitter.plain);
        splitter.keep(records)
    });
    Ok(split??)
}

#[derive(prost::Message)]
struct Events {
    #[prost(message, repeated, tag = "1")]
    events: Vec<Event>,
}

#[derive(prost::Message)]
struct Event {
    #[prost(int64, tag = "1")]
    time_ms: i64,
    #[prost(bytes = "vec", tag = "3")]
    body: Vec<u8>,
    #[prost(message, repeated, tag = "4")]
    pairs: Vec<Pair>,
}

#[derive(prost::Message)]
struct Pair {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}
